# shellcheck shell=bash
# Writes one of kbs's own small files so that a power cut leaves the old one or the new one.
# The directory is synced too, so that files reach the disk in the order in which they were saved.
save() {
  [[ -d $STATE ]] || { mkdir -m 700 "$STATE" && sync "${STATE%/*}"; }
  printf '%s' "$2" >"$1.new"
  sync "$1.new"
  mv -f "$1.new" "$1"
  sync "${1%/*}"
}
