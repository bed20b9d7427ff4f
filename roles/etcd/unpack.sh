# shellcheck shell=bash
# Makes a member's data from SNAPSHOT, beside the present data in DATA, which it leaves alone.
# Revisions go on from REVISION, so that no client takes its cache for newer than the restored state.
umask 077
require_mounts "$DATA"
for path in "$DATA"/member "$DATA"/member/{snap,wal}; do
  if mountpoint -q "$path"; then
    echo "$path is a mount point, so it cannot be moved aside; mount that file system at $DATA instead" >&2
    exit 1
  fi
done
mkdir -p "$DATA"
rm -rf "$DATA/restored"
status=$("$ETCDUTL" snapshot status --write-out=json "$SNAPSHOT")
[[ $status =~ \"revision\":([0-9]+) ]]
bump=$((REVISION > BASH_REMATCH[1] ? REVISION - BASH_REMATCH[1] : 1))
"$ETCDUTL" snapshot restore "$SNAPSHOT" --data-dir="$DATA/restored" --bump-revision="$bump" --mark-compacted "${FLAGS[@]}"
rm -f "$SNAPSHOT"
sync --file-system "$DATA/"
