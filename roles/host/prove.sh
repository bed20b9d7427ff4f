# shellcheck shell=bash disable=SC2004 # the arrays are keyed by path or checksum
# Commits the host's present files as its last good ones, and removes those in OBSOLETE.
# Files outside the directories in UNCOPIED get a copy, for the rollback of a file that is later edited or deleted.
shopt -s nullglob
[[ ! -f $STATE/undo ]] || load_journal
if ((${#OBSOLETE[@]})); then
  for path in "${OBSOLETE[@]}"; do
    [[ ${INSTALLED[$path]-} ]] || continue
    beside "$path" good
    rm -f "$ASIDE"
    remove_installed "$path"
  done
  save_manifest
  reload_units_for "${OBSOLETE[@]}"
fi

# Each copy is named after its checksum and verified before use, so it needs no sync.
# Copies of replaced files are deleted here, and with them any private key that was rotated.
update_copies() {
  local digest path content stale=()
  local -A actual=() current=()
  [[ -d $COMMITTED ]] || mkdir -m 700 "$COMMITTED"
  while read -r digest path; do actual[$path]=$digest; done < <(REFRESH_CACHE=yes digests "${!INSTALLED[@]}" "$COMMITTED"/*)
  umask 077
  for path in "${!INSTALLED[@]}"; do
    digest=${INSTALLED[$path]}
    [[ " ${UNCOPIED[*]} " != *" ${path%/*} "* ]] || continue
    if [[ ${actual[$COMMITTED/$digest]-} != "$digest" ]]; then
      [[ ${actual[$path]-} == "$digest" ]] || continue
      IFS= read -r -d '' content <"$path" || true
      printf '%s' "$content" >"$COMMITTED/$digest"
    fi
    current[$digest]=yes
  done
  umask 022
  for path in "$COMMITTED"/*; do [[ ${current[${path##*/}]-} ]] || stale+=("$path"); done
  ((${#stale[@]} == 0)) || rm -f "${stale[@]}"
}

# The files are on the disk before the markers say so.
sync_directories "${!INSTALLED[@]}" /etc/systemd/system/multi-user.target.wants/
rm -f "$STATE/undo"
[[ -e $STATE/proven ]] || : >"$STATE/proven"
sync "$STATE"
remove_backups
# The change is committed, and a missing copy is only a cache miss.
update_copies || true
