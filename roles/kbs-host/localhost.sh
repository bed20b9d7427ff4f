# shellcheck shell=bash
# "add" appends ENTRY to HOSTS_FILE unless a line matches PATTERN, "check" fails unless one does, and "remove" deletes ENTRY.
# The API server and containerd's port forwarding connect to localhost by name.
set -euo pipefail
lines=() other_lines=() is_defined=''
[[ ! -f $HOSTS_FILE ]] || mapfile lines <"$HOSTS_FILE"
for line in "${lines[@]}"; do
  [[ $line != *localhost* || ! ${line%$'\n'} =~ $PATTERN ]] || is_defined=yes
  [[ $line == "$ENTRY"$'\n' ]] || other_lines+=("$line")
done

case $1 in
check) [[ $is_defined ]] || { echo "$HOSTS_FILE has no entry for localhost" && exit 1; } ;;
add)
  [[ -z $is_defined ]] || exit 0
  ((${#lines[@]} == 0)) || [[ ${lines[-1]} == *$'\n' ]] || ENTRY=$'\n'$ENTRY
  echo "$ENTRY" >>"$HOSTS_FILE"
  sync "$HOSTS_FILE"
  ;;
remove)
  ((${#other_lines[@]} < ${#lines[@]})) || exit 0
  # In place, since the file may be a bind mount. It is shortened last, so that it is never empty in between.
  printf -v text '%s' "${other_lines[@]}"
  printf '%s' "$text" 1<>"$HOSTS_FILE"
  truncate --size="$(printf '%s' "$text" | wc -c)" "$HOSTS_FILE"
  sync "$HOSTS_FILE"
  ;;
esac
