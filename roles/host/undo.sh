# shellcheck shell=bash disable=SC2004,SC2034 # INSTALLED is keyed by path, and saved elsewhere
# Restores the last good files, and prints their paths. It can be run again, as the journal stays until the commit.
[[ -f $STATE/undo ]] || exit 0
load_journal
restored=()
for path in "${!JOURNAL[@]}"; do
  read -r action digest <<<"${JOURNAL[$path]}"
  echo "$path"
  if [[ $action == new ]]; then
    remove_installed "$path"
    continue
  fi
  beside "$path" good
  if [[ $(get_digest "$ASIDE") != "${action#old:}" ]]; then
    # A damaged backup is never restored.
    mode=$(stat -L -c %a "$path" 2>/dev/null) || mode=600
    copy_committed "$digest" "$path" "$ASIDE" "$mode" || continue
  fi
  [[ $ASIDE -ef $path ]] || { ln -f "$ASIDE" "$ASIDE-back" && mv -fT "$ASIDE-back" "$path"; }
  INSTALLED[$path]=$digest
  restored+=("$path")
done
if [[ -e /sys/fs/selinux/enforce ]] && ((${#restored[@]})); then restorecon "${restored[@]}"; fi
sync_directories "${!JOURNAL[@]}"
save_manifest
reload_units_for "${!JOURNAL[@]}"
