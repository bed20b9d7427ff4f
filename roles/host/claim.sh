# shellcheck shell=bash
# Marks the host as OWNER's. First it lists which of FOLDERS, and which entries of DATA, existed before kbs.
shopt -s nullglob dotglob
require_mounts "$STATE/installed" "${DATA[@]}"
# Once kbs has installed a file, a new list would include its own data.
if [[ ! -s $STATE/kept && ! -e $STATE/installed ]]; then
  kept=''
  for path in "${FOLDERS[@]}"; do [[ ! -e $path ]] || kept+=$path$'\n'; done
  for directory in "${DATA[@]}"; do
    for path in "$directory"/*; do kept+=$path$'\n'; done
  done
  save "$STATE/data" "$(printf '%s\n' "${DATA[@]}")"
  # The last line shows that the list is complete.
  save "$STATE/kept" "$kept"$'end\n'
fi
save "$STATE/owner.json" "$OWNER"
