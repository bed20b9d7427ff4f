# shellcheck shell=bash disable=SC2004 # INSTALLED and JOURNAL are keyed by path
# Puts PATHS in place, each at once and only after all are whole, then enables the units in ENABLE.
# A file with a size in SIZES comes from standard input, and the others from the staging directory.
# ROLLBACK says for each what a rollback restores: the "present" file, the "committed" content, or nothing.
require_mounts "$STATE/installed" "${PATHS[@]}"
drafts=() to_check='' unit_changed=''
trap 'rm -f "${drafts[@]}"' EXIT
for index in "${!PATHS[@]}"; do
  path=${PATHS[index]}
  [[ -d ${path%/*} ]] || mkdir -p "${path%/*}"
  [[ $path != /etc/systemd/system/* ]] || unit_changed=yes
  # Listed before it exists, so that kbs down finds it whatever happens next.
  [[ ${INSTALLED[$path]-} ]] || echo "pending $path" >>"$STATE/installed"
  beside "$path" new
  drafts+=("$ASIDE")
  umask 077
  if [[ ${SIZES[index]} ]]; then
    content=''
    ((SIZES[index] == 0)) || IFS= read -r -N "${SIZES[index]}" content
    printf '%s' "$content" >"$ASIDE"
    to_check+="${SUMS[index]}  $ASIDE"$'\n'
    [[ ${MODES[index]} == 600 ]] || chmod "${MODES[index]}" "$ASIDE"
  else
    ln -f "$STAGE/${SUMS[index]}" "$ASIDE" 2>/dev/null || cp -f "$STAGE/${SUMS[index]}" "$ASIDE"
    chmod "${MODES[index]}" "$ASIDE"
  fi
  umask 022
done
[[ -z $to_check ]] || sha256sum --check --quiet <<<"${to_check%$'\n'}"
((${#drafts[@]} == 0)) || sync "${drafts[@]}"
rm -f "${SUMS[@]/#/$STAGE/}"

# Adds the file at index $1 to the journal, unless a rollback would have nothing to restore.
journal_file() {
  local path=${PATHS[$1]} present recorded
  present=$(get_digest "$path")
  recorded=${INSTALLED[$path]-}
  is_digest "$recorded" || recorded=$present
  beside "$path" good
  [[ $present != "${SUMS[$1]}" ]] || return 0
  if [[ ${ROLLBACK[$1]} == committed && $present != "$recorded" ]]; then
    [[ $recorded != "${SUMS[$1]}" ]] || return 0
    if copy_committed "$recorded" "$path" "$ASIDE" "${MODES[$1]}"; then
      JOURNAL[$path]="old:$recorded $recorded"
      return
    fi
  fi
  if [[ $present ]]; then
    ln -f "$path" "$ASIDE"
    JOURNAL[$path]="old:$present $recorded"
  elif [[ -z $recorded ]]; then
    JOURNAL[$path]='new none'
  fi
}

if [[ $UNDOABLE ]]; then
  if [[ -e $STATE/undo ]]; then load_journal; else remove_backups; fi
  for index in "${!PATHS[@]}"; do
    # After an interrupted run the present file is uncommitted, and the last good one has its backup already.
    [[ -z ${ROLLBACK[index]} || ${JOURNAL[${PATHS[index]}]-} ]] || journal_file "$index"
  done
  sync_directories "${PATHS[@]}"
  save_journal
fi

large=()
for index in "${!PATHS[@]}"; do
  mv -fT "${drafts[index]}" "${PATHS[index]}"
  INSTALLED[${PATHS[index]}]=${SUMS[index]}
  [[ ${SIZES[index]} ]] || large+=("${PATHS[index]}")
done
if [[ -e /sys/fs/selinux/enforce ]] && ((${#PATHS[@]})); then restorecon "${PATHS[@]}"; fi
if ((${#large[@]})); then
  mkdir -p "$STATE/digests"
  while read -r identity path; do
    echo "$identity ${INSTALLED[$path]}" >"$STATE/digests/${path##*/}"
  done < <(stat -c "$SIGNATURE %n" -- "${large[@]}")
fi
save_manifest

((${#ENABLE[@]} == 0)) || systemctl enable --quiet --no-reload "${ENABLE[@]}"
if [[ $unit_changed ]] || ((${#ENABLE[@]})); then systemctl daemon-reload; fi
