# shellcheck shell=bash
# Sends test requests to this master's API server. Prints a line for each: its name, a tab, and its error, if any.
# They run in parallel, because a webhook that hangs delays each by up to 30 s.
send() { timeout $((REQUEST_TIMEOUT + 5)) "${KUBECTL[@]}" --request-timeout="${REQUEST_TIMEOUT}s" "$@" >/dev/null; }

report() {
  local request=$1 error
  shift
  if error=$("$@" 2>&1); then error=''; else error=${error:-the request timed out}; fi
  error=${error//$'\n'/ }
  printf '%s\t%s\n' "$request" "${error:0:2000}"
  [[ -z $error ]]
}

write_config_map() {
  local path=/api/v1/namespaces/kube-system/configmaps error
  error=$(send replace --raw="$path/$NAME" -f- <<<"$CONFIG_MAP" 2>&1) && return
  [[ $error == *'(NotFound)'* ]] || { echo "$error" && return 1; }
  send create --raw="$path" -f- <<<"$CONFIG_MAP"
}

# Kubernetes exempts this kind from webhooks and admission policies. A binding without its policy has no effect.
write_binding() {
  local path=/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings
  REQUEST_TIMEOUT=5
  send delete --raw="$path/$NAME" 2>/dev/null
  send create --raw="$path" -f- <<<"$BINDING" || return
  send delete --raw="$path/$NAME" 2>/dev/null || :
}

create_pod() { send create --raw="/api/v1/namespaces/$1/pods?dryRun=All" -f- <<<"$POD"; }

# Many webhooks exempt kube-system.
report system-pod create_pod kube-system &
report default-pod create_pod default &
report config-map write_config_map || report binding write_binding || :
wait
