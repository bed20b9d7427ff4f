# shellcheck shell=bash
# Removes the pods and images of containerd's namespace k8s.io. Other namespaces keep their containers and images.

# Prints containerd's root directory, from its config or else from the list that the claim wrote.
get_runtime_root() {
  local root
  root=$(sed -n 's/^root = "\(.*\)"$/\1/p' /opt/kubernetes/cfg/containerd-config.toml 2>/dev/null)
  [[ $root ]] || { IFS= read -r root <"$STATE/data"; } 2>/dev/null || root=''
  [[ $root == /?* ]] && echo "$root" || echo /var/lib/containerd
}

are_pods_running() { [[ $(systemctl list-units --no-legend --state=running 'cri-containerd-*.scope') ]]; }

# Sets HAS_OTHER_SHIMS if a shim of another namespace or daemon is left running.
stop_pods() {
  local attempt file arguments
  # Pods get a moment to end well.
  systemctl kill --signal=TERM 'cri-containerd-*.scope'
  for ((attempt = 0; attempt < 50; attempt++)); do are_pods_running || break; sleep 0.1; done
  systemctl kill --signal=KILL 'cri-containerd-*.scope'
  systemctl stop kubepods.slice
  for file in /proc/[0-9]*/cmdline; do
    mapfile -d '' arguments <"$file"
    [[ ${arguments[0]-} == */containerd-shim* ]] || continue
    if [[ ${arguments[*]} == *' -namespace k8s.io '*'-address /run/containerd/containerd.sock'* ]]; then
      kill -KILL "${file//[^0-9]/}"
    else
      HAS_OTHER_SHIMS=yes
    fi
  done
  rm -rf /run/systemd/transient/kubepods*.slice* /run/systemd/system.control/kubepods*.slice.d
} 2>/dev/null

# Succeeds if all in the root directory $1 is kbs's. Otherwise it deletes the namespace k8s.io through containerd.
# The daemon for that is a private one, which needs no working config and sees no running container.
release_runtime_root() {
  local database=$1/io.containerd.metadata.v1.bolt scratch=/run/kbs/teardown daemon namespaces name others='' status=1
  local client=(--address "$scratch/socket" --connect-timeout 1s)
  [[ -e $database/meta.db ]] || return 0
  rm -f "$scratch/socket"
  mkdir -p "$scratch"
  printf 'version = 2\ndisabled_plugins = [%s]\n' "$(printf '"io.containerd.%s", ' grpc.v1.cri cri.v1.{images,runtime} \
    internal.v1.{opt,restart} monitor.container.v1.restart nri.v1.nri podsandbox.controller.v1.podsandbox)" >"$scratch/config.toml"
  timeout "$RUNTIME_TIMEOUT" /opt/kubernetes/bin/containerd --config "$scratch/config.toml" --root "$1" --state "$scratch/state" \
    --address "$scratch/socket" </dev/null >"$scratch/log" 2>&1 7<&- &
  daemon=$!
  # shellcheck disable=SC2064 # the variable is local
  trap "kill $daemon" EXIT
  local deadline=$((SECONDS + 30))
  while [[ ! -S $scratch/socket && -d /proc/$daemon ]] && ((SECONDS < deadline)); do sleep 0.02; done
  if namespaces=$(timeout 60 /opt/kubernetes/bin/ctr "${client[@]}" namespaces list --quiet 2>/dev/null); then
    for name in $namespaces; do [[ $name == k8s.io || $name == "$SCRATCH_NAMESPACE" ]] || others+=" $name"; done
    if [[ $others ]] || is_preexisting "$database"; then
      { delete_namespace k8s.io "${client[@]}" && delete_namespace "$SCRATCH_NAMESPACE" "${client[@]}"; } ||
        echo "kept: the rest of containerd's namespace k8s.io, which could not be deleted"
      [[ -z $others ]] || echo "kept: $1, for containerd's namespaces$others"
    else
      status=0
    fi
  else
    echo "kept: $1, as containerd could not list its namespaces"
  fi
  trap - EXIT
  kill "$daemon" 2>/dev/null
  wait "$daemon"
  return "$status"
}

remove_runtime_data() {
  local path
  for path in {/run/containerd,"$1"}/{io.containerd.{runtime.*,sandbox.*},runc}/k8s.io {/run/containerd,"$1"}/io.containerd.grpc.v1.cri; do
    is_preexisting "${path%/k8s.io}" && [[ $path != */k8s.io ]] || remove_tree "$path"
  done
  # containerd drops a task whose recorded shim binary is gone. Without the record it looks for one in its PATH.
  for path in /run/containerd/io.containerd.runtime.v2.task/*/*/shim-binary-path; do
    [[ $(<"$path") != /opt/kubernetes/bin/* ]] || rm -f "$path"
  done
  remove_tree "$1/kbs-imported"
  ((${#FAILURES[@]} == 0)) || return 0
  release_runtime_root "$1" || return 0
  remove_entries "$1" '@(io.containerd.*|tmpmounts|opt)'
  [[ ${HAS_OTHER_SHIMS-} ]] || remove_entries /run/containerd '*'
}
