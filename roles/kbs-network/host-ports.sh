# shellcheck shell=bash
# Restores the rules of running pods' host ports after a flush of iptables, as at a reload of an older firewalld.
# It repeats containerd's call of the portmap plugin in PLUGIN_DIRECTORY, from the arguments in the CNI cache.
set -euo pipefail
shopt -s nullglob
cache_files=(/var/lib/cni/results/*-eth0)
((${#cache_files[@]})) || exit 0
mapfile -t cache_files < <(grep -lsF '"portMappings":[{' "${cache_files[@]}")
((${#cache_files[@]})) || exit 0
# Read after the cache, which gets a pod's entry only once its rules exist.
rules=$({ iptables --wait --table nat --list-rules CNI-HOSTPORT-DNAT; nft list table ip cni_hostport; } 2>/dev/null) || true

is_running() { [[ -d /run/containerd/io.containerd.runtime.v2.task/k8s.io/$1 ]]; }

# Hosts have no JSON parser. The patterns cannot match inside a JSON string, where quotes are escaped.
print_match() { [[ $1 =~ $2 ]] && printf '%s' "${BASH_REMATCH[1]}"; }

print_plugin_input() {
  local entry=$1 config members='([^{}]|\{[^{}]*\})*' plugin version name mappings result
  config=$(print_match "$entry" '"config":"([^"]+)"' | base64 --decode) &&
    plugin=$(print_match "$config" "\\{($members\"type\": *\"portmap\"$members)\\}") &&
    version=$(print_match "$config" '"cniVersion": *("[^"]+")') &&
    name=$(print_match "$entry" '"networkName":("[^"]+")') &&
    mappings=$(print_match "$entry" '"portMappings":(\[[^]]+\])') &&
    result=$(print_match "$entry" '"result":(\{".*\})\}$') &&
    printf '{%s,"cniVersion":%s,"name":%s,"runtimeConfig":{"portMappings":%s},"prevResult":%s}' \
      "$plugin" "$version" "$name" "$mappings" "$result"
}

run_portmap() {
  CNI_COMMAND=$1 CNI_CONTAINERID=$sandbox_id CNI_NETNS=$namespace CNI_IFNAME=eth0 CNI_PATH=$PLUGIN_DIRECTORY \
    "$PLUGIN_DIRECTORY/portmap" <<<"$input"
}

for cache_file in "${cache_files[@]}"; do
  sandbox_id=${cache_file%-eth0}
  sandbox_id=${sandbox_id##*-}
  if [[ $rules == *"$sandbox_id"* ]] || ! is_running "$sandbox_id"; then continue; fi
  entry=$(<"$cache_file") || continue
  input=$(print_plugin_input "$entry") || continue
  # Older releases of containerd do not cache the path, which portmap requires but never enters.
  namespace=$(print_match "$entry" '"netns":"([^"]+)"') || namespace=/nonexistent
  output=$(run_portmap ADD) || echo "could not restore the host ports of sandbox $sandbox_id: $output" >&2
  # containerd may have deleted the pod meanwhile, and a stale rule would capture the port of its replacement.
  is_running "$sandbox_id" || run_portmap DEL
done
