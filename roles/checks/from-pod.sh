# shellcheck shell=bash
# Tries the data path from inside the pod with process id PID. Prints the name of each part that fails.
in_pod() { timeout 2 nsenter --net="/proc/$PID/ns/net" bash -c "$@" 2>/dev/null; }

# Each try has a new source port, so a Service's dead backend is not met every time.
check() {
  local name=$1 deadline=$((SECONDS + PATIENCE))
  shift
  until "$@"; do
    ((SECONDS < deadline)) || { echo "$name" && return; }
    sleep 0.1
  done
}

# Longer than any one packet, so that a wrong MTU shows.
echoes() {
  # shellcheck disable=SC2016 # expanded inside the pod
  in_pod 'exec 3<>"/dev/tcp/$0/$1" && printf "%20000s\n" x >&3 && IFS= read -r back <&3 && ((${#back} == 20000))' "$1" "$PORT"
}

connects() {
  # shellcheck disable=SC2016
  in_pod 'exec 3<>"/dev/tcp/$0/443"' "$API_SERVICE"
}

# With the pod's own resolv.conf, which the kubelet's clusterDNS and clusterDomain decide.
resolves() {
  local server
  [[ " $search " == *" svc.$DOMAIN "* ]] || return
  for server in "${servers[@]}"; do ! POD_SERVER=$server in_pod "$LOOKUP" || return 0; done
  false
}

servers=() search=''
while read -r keyword value; do
  [[ $keyword != nameserver ]] || servers+=("$value")
  [[ $keyword != search ]] || search=$value
done <"/proc/$PID/root/etc/resolv.conf"
echo "its resolv.conf has nameserver ${servers[*]} and search $search"

[[ -z $PEER ]] || check pod echoes "$PEER" &
check service connects &
[[ -z $LOOKUP ]] || check dns resolves &
wait
