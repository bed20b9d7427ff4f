# shellcheck shell=bash
# Prints what other software has set up on this host that can conflict with a cluster.

# systemd lists no drop-ins for a unit that is not installed yet, so they are read from UNIT_DIRECTORIES.
print_drop_ins() {
  local directory name path line target
  for directory in "${UNIT_DIRECTORIES[@]}"; do
    [[ -d $directory ]] || continue
    for name in "${DROP_IN_DIRECTORIES[@]}"; do
      [[ -d $directory/$name ]] || continue
      for path in "$directory/$name"/*.conf; do
        # A link to /dev/null hides the files of the same name in later directories.
        echo "== file $path"
        [[ -f $path ]] || continue
        print_file "file $path" "$path" '|'
        echo '== missing-references'
        while read -r line || [[ $line ]]; do
          [[ $line =~ ^([A-Za-z]+)\ *=\ *[+!:@]*(.+) ]] || continue
          target=${BASH_REMATCH[2]}
          case ${BASH_REMATCH[1]} in
          Exec* | EnvironmentFile | *PathExists | WorkingDirectory) [[ -e ${target%% *} ]] || echo "${target%% *}" ;;
          Requires | Requisite | BindsTo) print_missing_units "$target" ;;
          esac
        done <"$path" || true
      done
    done
  done
}

print_missing_units() {
  local units unit directory
  read -ra units <<<"$1"
  for unit in "${units[@]}"; do
    for directory in "${UNIT_DIRECTORIES[@]}"; do [[ ! -f $directory/$unit ]] || continue 2; done
    echo "$unit"
  done
}

# Prints the base chains on the forward hook, except those that kbs manages or opens by itself.
print_forward_chains() {
  local line lines family table chain
  mapfile -t lines < <(nft list chains 2>/dev/null)
  for line in "${lines[@]}"; do
    case $line in
    'table '*) family=${line#table } table=${family#* } family=${family%% *} ;;
    *'chain '*) chain=${line#*chain } ;;
    *'hook forward'*)
      [[ $family == ip || $family == inet ]] || continue
      case "$family ${table% \{} ${chain% \{}" in
      'ip filter FORWARD' | 'ip kube-proxy '* | 'ip kbs '* | 'inet firewalld '*) continue ;;
      esac
      echo "== forward-chain $family ${table% \{} ${chain% \{}"
      nft --stateless list chain "$family" "${table% \{}" "${chain% \{}" || true
      ;;
    esac
  done
}

# Searches the file first, which starts no process.
has_account() {
  local lines=() IFS=$'\n'
  [[ ! -f /etc/$1 ]] || mapfile -t lines <"/etc/$1"
  [[ $'\n'${lines[*]} == *$'\n'"$2":* ]] || getent "$1" "$2" >/dev/null
}

print_conflicts() {
  ((${#UNIT_DIRECTORIES[@]})) || return 0
  print_drop_ins
  print_forward_chains
  echo '== read-only'
  [[ ! -e /etc/hosts || -w /etc/hosts ]] || echo /etc/hosts
  if [[ -x /usr/sbin/haproxy ]] && [[ $NEEDS_HAPROXY || -e /etc/systemd/system/kbs-api-proxy.service ]]; then
    echo '== haproxy'
    /usr/sbin/haproxy -v || true
    echo '== missing-accounts'
    has_account passwd haproxy || echo 'user haproxy'
    has_account group haproxy || echo 'group haproxy'
  fi
  # On a host of the cluster, the socket and the database are held by its own containerd.
  if [[ ! -e $STATE/owner.json ]]; then
    echo '== foreign-units'
    systemctl list-units --plain --no-legend --full --state=active "${FOREIGN_UNITS[@]/%/.service}" || true
    echo '== in-use'
    socket=/run/containerd/containerd.sock database=$CONTAINERD_ROOT/io.containerd.metadata.v1.bolt/meta.db
    [[ ! -S $socket || -z $(ss -Hlx src "$socket") ]] || echo "$socket"
    [[ ! -f $database ]] || flock --nonblock --shared --conflict-exit-code 75 "$database" true || (($? != 75)) || echo "$database"
  fi
}
