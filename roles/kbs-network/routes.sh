# shellcheck shell=bash
# Makes the routes marked PROTOCOL lead to SERVICES and to the other hosts' SUBNETS, and loads RULES.
# With "check" it only says what is amiss, and with "mend" it acts only if something is.
# HOSTS_FILE, if set, defines the addresses that RULES name. Each of REPAIR_SCRIPTS then repairs rules in iptables.
set -euo pipefail
# With the first, the host itself reaches Services, default route or not, and from its cluster address.
routes=("$SERVICES dev $LINK")
while read -r network address; do
  [[ -z $network || $address == "$SOURCE" ]] || routes+=("$network via $address dev $LINK")
done <<<"$SUBNETS"
declare -A present
while read -r network rest; do present[$network]="$network $rest "; done < <(ip -4 route show proto "$PROTOCOL")

commands=()
for route in "${routes[@]}"; do
  [[ ${present[${route%% *}]-} == "$route "* ]] || commands+=("route replace $route src $SOURCE proto $PROTOCOL")
  unset "present[${route%% *}]"
done
for network in "${!present[@]}"; do commands+=("route delete $network proto $PROTOCOL"); done

amiss=''
nft list table ip kbs >/dev/null 2>&1 || amiss='its nftables rules are gone'
((${#commands[@]} == 0)) || amiss="a route is amiss; it needs: ip ${commands[0]}"
if [[ ${1-} == check ]]; then
  [[ -z $amiss ]] || { echo "$amiss" && exit 1; }
  exit 0
fi
if [[ ${1-} != mend || $amiss ]]; then
  printf '%s\n' "${commands[@]}" | ip -force -batch -
  [[ -z $HOSTS_FILE ]] || RULES=$(<"$HOSTS_FILE")$'\n'$RULES
  nft -f - <<<"$RULES"
fi
# These fail if another program changes iptables at the same time. They log the error, and the timer retries.
for repair_script in "${REPAIR_SCRIPTS[@]}"; do bash "$repair_script" || true; done
# With checksum offload, some drivers (vmxnet3) corrupt VXLAN packets. flanneld creates the link, and may recreate it.
[[ -z $FLANNEL ]] || ethtool --offload flannel.1 tx-checksum-ip-generic off >/dev/null 2>&1 || true
