# shellcheck shell=bash
# listen PROTOCOL PORT COMMAND...: starts a listener that ends with this shell at the latest, and sets LISTENER to its
# process id. Fails if it does not hold the port within 10 s.
listen() {
  "${@:3}" </dev/null >/dev/null 2>&1 &
  LISTENER=$!
  # A new bash, since a subshell would keep the pipe open that this script's answer is read from.
  # shellcheck disable=SC2016
  bash -c 'exec <> <(:); while [[ -d /proc/$0 && -d /proc/$1 ]]; do read -rt 0.2; done; kill "$1"' $$ $! </dev/null >/dev/null 2>&1 &
  local deadline=$((SECONDS + 10))
  until [[ ! -d /proc/$LISTENER || $(ss -Hln "--$1" "sport = $2") ]]; do
    ((SECONDS < deadline)) || { kill "$LISTENER"; return 1; }
    sleep 0.01
  done
  [[ -d /proc/$LISTENER ]]
}
