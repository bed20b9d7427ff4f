# shellcheck shell=bash
# Saves a verified snapshot of etcd in FOLDER, and keeps the newest KEEP of this cluster's.
set -euo pipefail
shopt -s nullglob
umask 077
mkdir -p "$FOLDER"
rm -f "$FOLDER"/[0-9]*T[0-9]*Z.db.part*

# The UID of kube-system changes only if the keyspace is lost.
namespace=$("${ETCDCTL[@]}" get --consistency=s --print-value-only /registry/namespaces/kube-system | tr -cd '[:print:]')
if [[ ! $namespace =~ [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12} ]]; then
  echo 'etcd has no Kubernetes objects; no snapshot was saved or deleted'
  exit 1
fi
cluster_uid=${BASH_REMATCH[0]}
if [[ $("${ETCDCTL[@]}" endpoint status --write-out=json) == *alarm:CORRUPT* ]]; then
  echo 'etcd has the alarm CORRUPT; no snapshot was saved or deleted'
  exit 1
fi

name=$FOLDER/$(date -u +%Y%m%dT%H%M%SZ).db
trap 'rm -f "$name".part*' EXIT
output=$("${ETCDCTL[@]}" snapshot save "$name.part" 2>&1 && "${ETCDCTL[0]%/*}/etcdutl" snapshot status "$name.part" 2>&1) ||
  { echo "$output" && exit 1; }
mv "$name.part" "$name"
sync "$name" "$FOLDER"

# Snapshots from before a loss of the keyspace are the only copies of that data, so they are never pruned.
older=()
for path in "$FOLDER"/[0-9]*T[0-9]*Z.db; do
  if [[ $path != "$name" ]] && grep -qF "$cluster_uid" "$path"; then older+=("$path"); fi
done
((${#older[@]} < KEEP)) || rm -f "${older[@]:0:${#older[@]}-KEEP+1}"
