# shellcheck shell=bash
# Moves the data in DATA to ASIDE, and puts the restored data in its place. etcd must be stopped.
require_mounts "$DATA"
if [[ -e $DATA/member ]]; then
  mkdir -m 700 "$ASIDE"
  mv "$DATA/member" "$ASIDE/"
  echo "$ASIDE"
fi
mv "$DATA/restored/member" "$DATA/"
rmdir "$DATA/restored"
sync --file-system "$DATA/"
