# shellcheck shell=bash
# Accepts traffic of POD_RANGE in each iptables backend whose FORWARD chain drops by default, as Docker's does.
# An accept in kbs's own nftables table could not override that drop. With "remove", deletes these rules.
set -euo pipefail
chain=KBS-FORWARD

remove_rules() {
  while "$1" --wait --delete FORWARD --jump "$chain"; do :; done 2>/dev/null
  if "$1" --wait --flush "$chain" 2>/dev/null; then "$1" --wait --delete-chain "$chain"; fi
}

# The jump goes just ahead of the default drop, so that the host's more specific rules still apply.
add_rules() {
  local rules rule index=0 drops='' comment='("([^"\\]|\\.)*"|[^" ]+)'
  rules=$("$1" --wait --list-rules FORWARD 2>/dev/null) || return 0
  while read -r rule; do
    [[ ! $rule =~ ^-A\ FORWARD\ -m\ comment\ --comment\ $comment\ (-j\ .*)$ ]] || rule="-A FORWARD ${BASH_REMATCH[-1]}"
    case $rule in
    "-A FORWARD -j $chain") return ;;
    '-P FORWARD DROP') drops=yes ;;
    '-A FORWARD -j DROP' | '-A FORWARD -j REJECT'*) drops=yes && break ;;
    '-A '*) index=$((index + 1)) ;;
    esac
  done <<<"$rules"
  [[ $drops ]] || return 0
  # The last two rules are for Services whose endpoint is no pod: 0x4000 is kube-proxy's masquerade mark.
  "$1-restore" --wait --noflush <<RULES
*filter
:$chain - [0:0]
-A $chain -s $POD_RANGE -j ACCEPT
-A $chain -d $POD_RANGE -j ACCEPT
-A $chain -m mark --mark 0x4000/0x4000 -j ACCEPT
-A $chain -m conntrack --ctstate DNAT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-I FORWARD $((index + 1)) -j $chain
COMMIT
RULES
}

backends=(iptables)
if type -P iptables-nft >/dev/null; then backends=(iptables-nft); fi
# Listing the legacy table would create it.
if [[ -e /proc/net/ip_tables_names && $(</proc/net/ip_tables_names) == *filter* ]]; then backends+=(iptables-legacy); fi
for backend in "${backends[@]}"; do
  if [[ ${1-} == remove ]]; then remove_rules "$backend"; else add_rules "$backend"; fi
done
