# shellcheck shell=bash
# Checksums of files. Those of large files are cached by inode, size and times; no edit leaves
# the ctime as it was. A damaged cache entry is a cache miss.
STATE=/var/lib/kbs
SIGNATURE=%i:%s:%.9Y:%.9Z

is_digest() { [[ ${#1} == 64 && $1 != *[^0-9a-f]* ]]; }

# Prints "SHA256 PATH" for each of the given files that exists. With REFRESH_CACHE, it rewrites the entries that missed.
digests() {
  local signature path entry cached digest
  local -A missed=()
  (($#)) || return 0
  while read -r signature path; do
    entry=$STATE/digests/${path##*/}
    if [[ -f $entry ]] && read -r cached digest <"$entry" && [[ $cached == "$signature" ]] && is_digest "$digest"; then
      echo "$digest $path"
    elif [[ -f $path ]]; then
      missed[$path]=$signature
    fi
  done < <(stat -L -c "$SIGNATURE %n" -- "$@" 2>/dev/null)
  ((${#missed[@]})) || return 0
  while read -r digest path; do
    echo "$digest $path"
    entry=$STATE/digests/${path##*/}
    if [[ ${REFRESH_CACHE-} && -f $entry ]]; then echo "${missed[$path]} $digest" >"$entry" || true; fi
  done < <(sha256sum -- "${!missed[@]}")
}
