# shellcheck shell=bash disable=SC2004 # the arrays are keyed by path
# Tells kbs's files from those of others, also when the lists in STATE are damaged, and deletes them.
declare -A PREEXISTING=()
# The real paths of the configured mount points.
KEPT_MOUNTS=()

# Adds to INSTALLED what a damaged manifest lacks: the units that match UNIT_PATTERN and have kbs's header, the files
# that they name, kbs's scripts, and those of COMPANION_PATHS whose unit, in COMPANION_UNITS, is kbs's.
complete_manifest() {
  local path index header entry_count=${#INSTALLED[@]}
  for path in /etc/systemd/system/$UNIT_PATTERN.{service,timer}; do
    [[ -f $path ]] && read -r header <"$path" && [[ $header == '# Written by kbs'* ]] || continue
    INSTALLED[$path]=none
    while read -r path; do INSTALLED[$path]=none; done < <(sed -n '/kbs-stamp.sh/,/[^\\]$/s|^ *\(/[^ ]*\).*|\1|p' "$path")
  done
  ((${#INSTALLED[@]} > entry_count)) || return 0
  while read -r path; do INSTALLED[$path]=none; done < <(grep -ls '^# roles/' /opt/kubernetes/cfg/*.sh /dev/null)
  for index in "${!COMPANION_UNITS[@]}"; do
    ! has_unit "${COMPANION_UNITS[index]}" || INSTALLED[${COMPANION_PATHS[index]}]=none
  done
}

has_unit() { [[ ${INSTALLED[/etc/systemd/system/$1.service]-} ]]; }

# Sets LIST_STATE to "complete", "unterminated" (as 0.1.2 wrote it, or truncated) or "damaged", and CLAIMED_AT.
load_preexisting() {
  local line time
  LIST_STATE=damaged
  if [[ -s $STATE/kept ]]; then
    while IFS= read -r line; do
      [[ $line != /* ]] || PREEXISTING[$line]=yes
      [[ $line != /var/log ]] || LIST_STATE=unterminated
      [[ $line != end ]] || LIST_STATE=complete
    done <"$STATE/kept"
    [[ -z $line && $(tr -dc '\0' <"$STATE/kept" | wc -c) == 0 ]] || LIST_STATE=damaged
  fi
  CLAIMED_AT=''
  for time in $(stat -c '%.9W %.9Y' "$STATE"/{kept,data,owner.json} 2>/dev/null); do
    time=${time/./}
    [[ $time == [1-9]* ]] && ((time < ${CLAIMED_AT:-time + 1})) && CLAIMED_AT=$time
  done
}

# Whether $1 was there before kbs. Where the list may be incomplete, the file's birth time decides.
is_preexisting() {
  local born
  [[ -z ${PREEXISTING[$1]-} ]] || return 0
  [[ $LIST_STATE != complete && -e $1 ]] || return 1
  born=$(stat -c %.9W "$1")
  if [[ $born == [1-9]* && $CLAIMED_AT ]]; then ((${born/./} <= CLAIMED_AT)); else [[ $LIST_STATE == damaged ]]; fi
}

# A bind mount of the same file system looks like any directory to rm, so the mount table is what counts.
list_mounts_under() {
  local target
  while read -r _ _ _ _ target _; do
    printf -v target '%b' "${target//\\/\\0}"
    [[ $target/ != "$1"/* ]] || printf '%s\0' "$target"
  done </proc/self/mountinfo
}

load_kept_mounts() {
  load_configured_mounts
  ((${#CONFIGURED_MOUNTS[@]} == 0)) || mapfile -d '' KEPT_MOUNTS < <(realpath --canonicalize-missing --zero -- "${CONFIGURED_MOUNTS[@]}")
}

is_kept_mount() {
  local mount
  for mount in "${KEPT_MOUNTS[@]}"; do [[ ! $mount -ef $1 ]] || return 0; done
  return 1
}

# Deletes nothing across a mount, and leaves a configured one mounted. Adds to FAILURES what it could not delete.
remove_tree() {
  local path mount mounts child
  [[ -e $1 || -L $1 ]] || return 0
  path=$(realpath "${1%/*}")/${1##*/}
  for mount in "${KEPT_MOUNTS[@]}"; do
    [[ $mount != "$path" ]] || { echo "kept: the mount $mount" && return; }
  done
  for mount in "${KEPT_MOUNTS[@]}"; do
    [[ $mount == "$path"/* ]] || continue
    for child in "$path"/*; do remove_tree "$child"; done
    return
  done
  mapfile -d '' mounts < <(list_mounts_under "$path")
  # Made private first, or the unmount would spread to mounts inside the directory that was bound here.
  for mount in "${mounts[@]}"; do mount --make-rprivate "$mount" && umount --lazy "$mount"; done 2>/dev/null
  mapfile -d '' mounts < <(list_mounts_under "$path")
  if ((${#mounts[@]})); then
    FAILURES+=("$path, as ${mounts[0]} could not be unmounted")
  else
    rm -rf --one-file-system "$path" || FAILURES+=("$path")
  fi
}

# Removes the directory $1 and its parents, while they are empty and kbs created them.
remove_empty() {
  local directory=$1
  while [[ $directory == /*/* ]] && ! is_preexisting "$directory"; do
    [[ ! -e $directory ]] || rmdir "$directory" 2>/dev/null || break
    directory=${directory%/*}
  done
}

# For a directory that stays: deletes the entries that were born after the claim.
remove_new_entries() {
  local path born
  [[ -d $1 ]] || { echo "kept: $1" && return; }
  for path in "$1"/*; do
    [[ ${path##*/} != lost+found ]] || continue
    born=$(stat -c %.9W "$path")
    if [[ $born == [1-9]* && $CLAIMED_AT ]] && ((${born/./} > CLAIMED_AT)); then remove_tree "$path"; else echo "kept: $path"; fi
  done
}

# remove_entries DIRECTORY PATTERN: deletes the entries that match the extended glob, as far as they came after kbs.
remove_entries() {
  local path
  for path in "$1"/*; do
    # shellcheck disable=SC2053 # it is a pattern
    if [[ ${path##*/} == lost+found ]]; then
      continue
    elif [[ ${path##*/} != $2 ]]; then
      [[ ${PREEXISTING[$path]-} ]] || echo "kept: $path"
    elif is_kept_mount "$path"; then
      # These directories may have a disk of their own. Any other mount may lead to the user's files.
      if [[ ${path##*/} == @(member|pods|io.containerd.*) ]]; then remove_new_entries "$path"; else remove_tree "$path"; fi
    elif is_preexisting "$path"; then
      remove_new_entries "$path"
    else
      remove_tree "$path"
    fi
  done
  remove_empty "$1"
}
