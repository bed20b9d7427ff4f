# shellcheck shell=bash
# Serves the staging folder's packed files on ADDRESS and PORT, as nobody, each to whoever names its checksum.
cd "$STAGE/packed" || exit
# shellcheck disable=SC2016 # expanded for each connection
serve='read -r -t 5 -n 80 name && [[ $name =~ ^[0-9a-f]{64}[.][a-z]+$ ]] && exec timeout 600 cat "$name"'
listen tcp "$PORT" setpriv --reuid=65534 --regid=65534 --clear-groups \
  systemd-socket-activate --listen "$ADDRESS:$PORT" --accept --inetd -- bash -c "$serve"
