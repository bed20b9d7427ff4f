# shellcheck shell=bash
# Saves a snapshot as NAME in the staging directory, has etcdutl check its pages, and prints its size.
[[ -d $STAGE ]] || mkdir -m 700 "$STAGE"
"${ETCDCTL[@]}" --dial-timeout=5s --command-timeout="${TIMEOUT_SECONDS}s" snapshot save "$STAGE/$NAME" >/dev/null
"$ETCDUTL" snapshot status "$STAGE/$NAME" >/dev/null
stat -c %s "$STAGE/$NAME"
