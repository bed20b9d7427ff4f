# shellcheck shell=bash
# Removes all that kbs made on this host, and nothing else. Prints "kept: " before what it leaves on purpose,
# and "left: " before what it could not remove. DATA_DIRECTORIES and DATA_PATTERNS name the components' data.
# The owner's mark goes last, so that an interrupted run can be finished by the next.
shopt -s nullglob dotglob
set +e
FAILURES=()
runtime_root=$(get_runtime_root)
require_mounts "$runtime_root" "${MOUNTED_PATHS[@]}" || exit
# The teardown of a killed run may still be going on.
if [[ -d $STATE ]] && exec 7<"$STATE" && ! flock --nonblock 7; then
  flock 7
  [[ -e $STATE/owner.json ]] || exit 0
fi
complete_manifest
load_preexisting
load_kept_mounts
HAS_NETWORK_ADDON=$(grep -als /opt/cni/bin "$STATE/data" /opt/kubernetes/cfg/containerd-config.toml)
rm -f "$STATE/proven"

units=()
for path in "${!INSTALLED[@]}"; do ! is_unit_file "$path" || units+=("${path##*/}"); done
if ((${#units[@]})); then
  rm -f "${units[@]/#//etc/systemd/system/multi-user.target.wants/}"
  systemctl stop --no-block "${units[@]}" 'kbs-check-*'
  # There is nobody left to drain for.
  for unit in kube-apiserver kubelet etcd; do ! has_unit "$unit" || systemctl kill --signal=KILL --kill-who=main "$unit"; done
  systemctl stop "${units[@]}"
fi 2>/dev/null
! has_unit containerd || stop_pods
! has_unit kbs-network || remove_pod_network
restore_sysctls
[[ ! -f /opt/kubernetes/cfg/kbs-host-localhost.sh ]] || bash /opt/kubernetes/cfg/kbs-host-localhost.sh remove

# On a node, etcd's directory and the audit logs would be another program's.
is_master=''
! has_unit etcd && [[ ! -e $STATE/record.json && ! -e /var/lib/etcd/restored ]] || is_master=yes
for index in "${!DATA_DIRECTORIES[@]}"; do
  directory=${DATA_DIRECTORIES[index]}
  [[ $is_master || " ${MASTER_DIRECTORIES[*]} " != *" $directory "* ]] || continue
  remove_entries "$directory" "${DATA_PATTERNS[index]}"
done
if has_unit containerd; then remove_runtime_data "$runtime_root"; else remove_empty "$runtime_root"; fi
# What the user's own network add-on puts here is part of the cluster, and would break the next one.
if [[ $HAS_NETWORK_ADDON ]]; then
  remove_entries /etc/cni/net.d "!($FOREIGN_CNI_CONFIG)"
  [[ ${HAS_OTHER_NETWORKS-} ]] || remove_entries /opt/cni/bin '*'
fi
remove_tree /run/kbs
# The binaries stay for the next attempt.
((${#FAILURES[@]} == 0)) || { printf 'left: %s\n' "${FAILURES[@]}" && exit 1; }

if [[ -e $STATE/made-etcd-user ]]; then
  chown -R --from=etcd root: /var/lib/etcd/
  userdel etcd
fi 2>/dev/null
if [[ -e $STATE/made-etcd-group ]]; then
  chown -R --from=:etcd :root /var/lib/etcd/
  groupdel etcd
fi 2>/dev/null
protection=$(cat /opt/kubernetes/cfg/kbs-protection.sh 2>/dev/null)
for path in "${!INSTALLED[@]}"; do
  beside "$path" ''
  rm -f "$path" "$ASIDE"*
  remove_empty "${path%/*}"
done
bash -c "$protection" kbs-protection remove >&2
systemctl daemon-reload
((${#units[@]} == 0)) || systemctl reset-failed "${units[@]}" 2>/dev/null
remove_stale_files /opt/.kbs-stage-*

for path in "$STATE"/*; do
  # shellcheck disable=SC2053 # it is a pattern
  if [[ ${path##*/} == $STATE_PATTERN ]]; then
    rm -rf --one-file-system "$path"
  elif [[ ${path##*/} != @(owner.json|snapshots|lost+found) ]]; then
    echo "kept: $path"
  fi
done
rm -f "$STATE/owner.json" /run/kbs.lock || exit
rmdir "$STATE" 2>/dev/null || true
