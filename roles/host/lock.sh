# shellcheck shell=bash
# Takes the cluster's lock for as long as this shell lives, or prints who holds it.
take_lock() {
  local pid other
  type -P flock >/dev/null || { echo 'flock is missing: install util-linux' && return 1; }
  : >>/run/kbs.lock && chmod 600 /run/kbs.lock && exec 9>>/run/kbs.lock || return
  if ! flock -w 0.5 9; then
    read -r pid other </run/kbs.lock
    # With its sshd gone the holder is dead, and only finishing its last command.
    if [[ -d /proc/$pid ]] || ! flock -w "$PATIENCE" 9; then
      exec 9>&-
      echo "$other"
      return 75
    fi
  fi
  echo "$SSHD_PID $HOLDER" >/run/kbs.lock
}
take_lock
