# shellcheck shell=bash disable=SC2004 # the arrays are keyed by path
# The rollback journal. Each line is "ACTION DIGEST PATH", where DIGEST is the manifest's entry before the change.
# The action "new" removes PATH. "old:SHA256" restores its backup, which has that checksum; so does "old", with DIGEST.
COMMITTED=$STATE/committed
declare -A JOURNAL=()

load_journal() {
  local action digest path
  while read -r action digest path; do
    [[ $path == /?* && $path != *[^[:print:]]* ]] || continue
    case $action in
    new | old:*) JOURNAL[$path]="$action $digest" ;;
    old) JOURNAL[$path]="old:$digest $digest" ;;
    esac
  done <"$STATE/undo"
  # A backup with no entry means that the journal was damaged.
  for path in "${!INSTALLED[@]}"; do
    beside "$path" good
    [[ -z ${JOURNAL[$path]-} && -s $ASIDE ]] || continue
    digest=$(get_digest "$ASIDE")
    JOURNAL[$path]="old:$digest $digest"
  done
}

save_journal() {
  local path lines=''
  for path in "${!JOURNAL[@]}"; do lines+="${JOURNAL[$path]} $path"$'\n'; done
  save "$STATE/undo" "$lines"
}

# Prints nothing if the file $1 does not exist.
get_digest() {
  local line
  line=$(digests "$1")
  echo "${line%% *}"
}

# copy_committed DIGEST PATH TARGET MODE: writes the content that PATH had with DIGEST to TARGET, or fails.
# Small files have a stored copy. A binary can be read from a process that still runs it.
copy_committed() {
  local source sources=("$COMMITTED/$1")
  [[ -f ${sources[0]} ]] ||
    mapfile -t sources < <(find /proc/[0-9]*/exe -maxdepth 0 -lname "$(realpath -m "$2")*" 2>/dev/null)
  for source in "${sources[@]}"; do
    [[ $(sha256sum <"$source" 2>/dev/null) == "$1 "* ]] || continue
    install -m "$4" "$source" "$3" && sync "$3" && return
  done
  return 1
}

remove_backups() {
  local path backups=()
  for path in "${!INSTALLED[@]}" "${!JOURNAL[@]}"; do
    beside "$path" good
    [[ ! -e $ASIDE ]] || backups+=("$ASIDE" "$ASIDE-back")
  done
  ((${#backups[@]} == 0)) || rm -f "${backups[@]}"
}

# Syncs the directories that hold the given files, and their parents: only then are renames and links on the disk.
sync_directories() {
  local path
  local -A directories=()
  for path; do
    while path=${path%/*} && [[ $path && -z ${directories[$path]-} ]]; do
      [[ ! -d $path ]] || directories[$path]=yes
    done
  done
  ((${#directories[@]} == 0)) || sync "${!directories[@]}"
}
