# shellcheck shell=bash
# Makes the etcd database SOURCE readable as NAME in the staging directory. Prints its size, then etcdutl's status
# of it, or "damaged", or nothing if etcdutl cannot tell.
[[ -d $STAGE ]] || mkdir -m 700 "$STAGE"
target=$STAGE/$NAME
rm -f "$target"
# A running etcd holds an exclusive lock, and may write during the copy.
if flock --shared --nonblock 8 8<"$SOURCE"; then
  ln -s "$SOURCE" "$target"
else
  for ((attempt = 1; ; attempt++)); do
    cp "$SOURCE" "$target"
    [[ $(sha256sum <"$SOURCE") != "$(sha256sum <"$target")" ]] || break
    ((attempt < 5)) || { echo "etcd keeps writing to $SOURCE; stop it with systemctl stop etcd" >&2 && exit 1; }
  done
fi
stat -L -c %s "$target"
[[ $("$ETCDUTL" version 2>/dev/null) ]] || exit 0
status=0
timeout "$TIMEOUT_SECONDS" "$ETCDUTL" snapshot status --write-out=json "$target" 2>/dev/null || status=$?
# 124 and above are a timeout or a signal.
((status == 0 || status >= 124)) || echo damaged
