# shellcheck shell=bash
# Rewrites SNAPSHOT as NAME in the staging directory: without alarms, history or free pages, and with the edits of
# standard input. Each line is a key, then its new value in base64, or nothing to delete it. Prints the new size.
# The temporary etcd listens only on Unix sockets in a private directory.
umask 077
directory=$STAGE/rewrite
rm -rf "$directory"
mkdir "$directory"
cd "$directory" || exit
cat >edits
client_url=unix://localhost:1
peer_url=unix://localhost:2
member=(--name=rewrite --data-dir=data --initial-cluster="rewrite=$peer_url" --initial-advertise-peer-urls="$peer_url")
"$ETCDUTL" snapshot restore "$SNAPSHOT" "${member[@]}" >/dev/null
timeout -s KILL "$TIMEOUT_SECONDS" "$ETCD" "${member[@]}" --listen-peer-urls="$peer_url" --quota-backend-bytes=-1 \
  --listen-client-urls="$client_url" --advertise-client-urls="$client_url" --max-request-bytes=67108864 \
  --log-level=error >log 2>&1 </dev/null &
pid=$!
trap 'kill "$pid" 2>/dev/null && wait "$pid" || true; rm -rf "$directory"' EXIT

run_etcdctl() { "$ETCDCTL" --endpoints="$client_url" --command-timeout="${TIMEOUT_SECONDS}s" "$@"; }

until [[ -S localhost:1 ]] && "$ETCDCTL" --endpoints="$client_url" alarm list >/dev/null 2>&1; do
  kill -0 "$pid" 2>/dev/null || { tail -n 3 log >&2 && exit 1; }
  sleep 0.1
done
run_etcdctl alarm disarm >/dev/null
while read -r key value; do
  if [[ $value ]]; then
    base64 -d <<<"$value" | run_etcdctl put "$key"
  else
    run_etcdctl del "$key"
  fi >/dev/null
done <edits
# Compaction fails at a revision that is compacted already, so this creates a newer one.
run_etcdctl put /kbs/rewrite '' >/dev/null
run_etcdctl del /kbs/rewrite >/dev/null
[[ $(run_etcdctl get /kbs/rewrite --write-out=json) =~ \"revision\":([0-9]+) ]]
run_etcdctl compact --physical "${BASH_REMATCH[1]}" >/dev/null
run_etcdctl defrag >/dev/null
run_etcdctl snapshot save "$STAGE/$NAME" >/dev/null
rm -f "$SNAPSHOT"
stat -c %s "$STAGE/$NAME"
