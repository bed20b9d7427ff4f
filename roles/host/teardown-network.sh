# shellcheck shell=bash
# Removes the pod network. podman and nerdctl use the same CNI directories, chain names and network namespace names.
FOREIGN_CNI_CONFIG='*@(podman|nerdctl)*'

# Sets NETWORKS to an extended glob that matches the names of the pods' CNI networks.
find_pod_networks() {
  local path name
  NETWORKS='kbs|cni-loopback'
  for path in /etc/cni/net.d/*; do
    # shellcheck disable=SC2053 # it is a pattern
    [[ $HAS_NETWORK_ADDON && -f $path && $path != $FOREIGN_CNI_CONFIG ]] || continue
    ! is_preexisting "$path" || continue
    name=$(grep -o -m1 '"name" *: *"[[:alnum:]_.-]*"' "$path" | head -n1 | cut -d'"' -f4)
    NETWORKS+=${name:+|$name}
  done
  NETWORKS="@($NETWORKS)"
}

# Deletes the pods' network namespaces and CNI state. Sets HAS_OTHER_NETWORKS if another network has containers.
remove_cni_state() {
  local path name results=()
  for path in /var/lib/cni/results/*; do
    # shellcheck disable=SC2053
    if [[ ${path##*/} == $NETWORKS-+([0-9a-f])-* ]]; then results+=("$path"); else HAS_OTHER_NETWORKS=yes; fi
  done
  while read -r name; do ip netns delete "${name#*/}"; done < <(
    grep -oh 'netns/cni-[0-9a-f-]*' /dev/null "${results[@]}" /run/containerd/io.containerd.runtime.v2.task/k8s.io/*/config.json | sort -u
  )
  rm -f "${results[@]}"
  for path in /var/lib/cni/networks/*; do
    # shellcheck disable=SC2053
    [[ ${path##*/} != $NETWORKS ]] || remove_tree "$path"
  done
  [[ -z $HAS_NETWORK_ADDON ]] || for name in flannel multus; do is_preexisting "/var/lib/cni/$name" || remove_tree "/var/lib/cni/$name"; done
  remove_empty /var/lib/cni/results
  remove_empty /var/lib/cni/networks
}

# Prints an extended glob for the chains to delete, given the output of iptables-save as $1.
# CNI plugins label the jump to each container's chain with the name of its network.
get_cluster_chains() {
  local line own='' has_others=''
  while IFS= read -r line; do
    [[ $line =~ name:\ \\\"([^\\]*)\\\".*\ -j\ ([^ ]+) ]] || continue
    # shellcheck disable=SC2053
    if [[ ${BASH_REMATCH[1]} != $NETWORKS ]]; then
      has_others=yes
    elif [[ ${BASH_REMATCH[2]} == CNI-* ]]; then
      own+="|${BASH_REMATCH[2]}"
    fi
  done <<<"$1"
  [[ $has_others || ${HAS_OTHER_NETWORKS-} ]] || own='|CNI-*'
  echo "@(KUBE-*|FLANNEL-*$own)"
}

# Copies iptables-save's format from standard input, without the chains that match $1 and the rules that use them.
filter_rules() {
  local line
  while IFS= read -r line; do
    # shellcheck disable=SC2053
    [[ "$line " == @(:|*-[Ajg]\ )$1\ * || $line == *'--comment "flanneld '* ]] || printf '%s\n' "$line"
  done
}

remove_iptables_rules() {
  local tool saved chains line table rules filtered
  for tool in iptables ip6tables; do
    saved=$("$tool-save" --counters)
    chains=$(get_cluster_chains "$saved")
    while IFS= read -r line; do
      [[ $line != '*'* ]] || table=${line:1} rules=''
      rules+=$line$'\n'
      [[ $line == COMMIT ]] || continue
      filtered=$(filter_rules "$chains" <<<"${rules%$'\n'}")
      [[ $filtered != "${rules%$'\n'}" ]] || continue
      "$tool-restore" --counters <<<"$filtered"
      grep -qvE '^([*#]|COMMIT|:[A-Z]+ ACCEPT)' <<<"$filtered" || nft delete table "${tool%tables}" "$table"
    done <<<"$saved"
  done
}

remove_pod_network() {
  local table
  find_pod_networks
  remove_cni_state
  ip link delete cni0
  ip link delete flannel.1
  ip route flush proto "$PROTOCOL"
  for table in 'ip kbs' 'ip kube-proxy' 'ip6 kube-proxy'; do nft "delete table $table"; done
  [[ ${HAS_OTHER_NETWORKS-} ]] || for table in ip ip6; do nft "delete table $table cni_hostport"; done
  [[ ! -f /opt/kubernetes/cfg/kbs-network-forward.sh ]] || bash /opt/kubernetes/cfg/kbs-network-forward.sh remove
  remove_iptables_rules
} 2>/dev/null

# Docker, podman and libvirt need forwarding for their bridges, and enable it only if they find it disabled.
restore_sysctls() {
  local file name value
  for file in "$STATE"/sysctl-*; do
    name=${file#"$STATE/sysctl-"}
    read -r value <"$file" && [[ $value == +([0-9]) ]] || continue
    if [[ $(ip -o link show type bridge) =~ [0-9]:\ (docker|br-|podman|cni-podman|nerdctl|virbr|lx[cd]br) ]]; then
      echo "kept: the sysctl $name, for another program's bridge"
    else
      echo "$value" >"/proc/sys/${name//./\/}"
    fi
  done
}
