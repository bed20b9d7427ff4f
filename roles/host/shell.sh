# shellcheck shell=bash
# The root shell that serves one run of kbs. It reads requests from the SSH channel, and ends when
# the channel closes or stays silent, which frees whatever it holds.
# login.sh starts it with the channel on descriptors 4 and 6, and a pipe to sudo's standard input on 5.
export LC_ALL=C HOME=/root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY KUBECONFIG
umask 022
cd / || exit
# shellcheck disable=SC2034 # read by the scripts that run here
SSH_CONNECTION=$1 SSHD_PID=$2
# On the file system of the binaries, since /tmp and /run may forbid running them.
STAGE=/opt/.kbs-stage-$MARK
NOTES=/run/kbs-notes-$MARK
# While this file names a live process, no other run deletes this shell's staging directory.
PID_FILE=/run/kbs-shell-$MARK
trap 'rm -rf "$STAGE" "$NOTES" "$PID_FILE"' EXIT
echo $$ >"$PID_FILE"
trap '' HUP
# The transcript comes back on standard input and is copied to standard output, so that it is in sudo's I/O log
# under log_input and under log_output. It has each request and its exit status, and no input or output of a request.
cat <&0 2>/dev/null 4<&- 5>&- 6>&- &
exec <&4 >&6 2>&1 4<&- 6>&-

relay_input() {
  local size
  while read -r -t "$SILENCE" size; do
    ((size)) || return 0
    timeout --foreground "$SILENCE" dd bs=256K count="$size" iflag=count_bytes,fullblock status=none || break
  done
  kill $$
}

run_apart() (
  set -euo pipefail
  eval "$request"
) 5>&- 9>&-

serve() {
  if [[ $kind == fed ]]; then
    relay_input | {
      run_apart
      status=$?
      cat >/dev/null
      exit $status
    }
  else
    run_apart </dev/null
  fi
}

while read -r -t "$SILENCE" kind length; do
  [[ $kind ]] || continue
  IFS= read -r -t "$SILENCE" -N "$length" request || exit
  printf '# kbs request:\n%s\n' "$request" >&5
  complaints=''
  if [[ $kind == held ]]; then
    eval "$request" </dev/null 2>&1
  else
    { complaints=$(serve 2>&1 >&3 3>&-); } 3>&1
  fi
  exit_status=$?
  echo "# kbs exit status: $exit_status" >&5
  printf '%s %d %s%s' "$MARK" "$exit_status" "$complaints" "$MARK"
done
