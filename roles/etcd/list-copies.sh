# shellcheck shell=bash
# Prints "MTIME MATCH PATH" for each copy of etcd's data. MATCH is "yes" if the file contains CLUSTER_UID.
shopt -s nullglob
for path in "$DATA"/member/snap/db "$DATA"/{before,removed}-*/{member/,}snap/db "$SNAPSHOTS"/[0-9]*T[0-9]*Z.db; do
  [[ -f $path ]] || continue
  match=no
  if [[ $CLUSTER_UID ]] && grep -qF "$CLUSTER_UID" "$path"; then match=yes; fi
  echo "$(stat -L -c %Y "$path") $match $path"
done
