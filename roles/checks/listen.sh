# shellcheck shell=bash
# Holds the port of each of WAYS (PROTOCOL/ADDRESS/PORT/SOURCE) open. Prints the ways for which it could not.
mkdir -m 700 "$NOTES"
: >"$NOTES/heard"
declare -A listeners
for way in "${WAYS[@]}"; do
  IFS=/ read -r protocol address port _ <<<"$way"
  if [[ ! ${listeners[$protocol/$port]+tried} ]]; then
    serve=(--accept true)
    # shellcheck disable=SC2016 # expanded by the inner shell
    [[ $protocol == tcp ]] || serve=(--datagram bash -c 'exec cat <&3 >>"$0"' "$NOTES/heard")
    listen "$protocol" "$port" systemd-socket-activate --listen "$address:$port" "${serve[@]}" || LISTENER=''
    listeners[$protocol/$port]=$LISTENER
  fi
  [[ ${listeners[$protocol/$port]} ]] || echo "$way"
done
echo "${listeners[*]}" >"$NOTES/listeners"
