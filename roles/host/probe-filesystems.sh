# shellcheck shell=bash
# Prints the file system that holds, or will hold, each of DIRECTORIES, and the configured mounts that they lack.
print_filesystems() {
  local index path line target resolved existing=() lines
  local -A ancestors=([/]=yes)
  ((${#DIRECTORIES[@]})) || return 0
  echo '== unmounted'
  list_unmounted "${MOUNTED_PATHS[@]}" || true
  mapfile -d '' resolved < <(realpath --canonicalize-missing --zero -- "${DIRECTORIES[@]}")
  ((${#resolved[@]} == ${#DIRECTORIES[@]})) || return 0
  echo '== directories'
  for index in "${!DIRECTORIES[@]}"; do
    path=${resolved[index]}
    while [[ $path && ! -e $path ]]; do path=${path%/*}; done
    existing+=("${path:-/}")
    printf '%s\t%s\n' "${DIRECTORIES[index]}" "${path:-/}"
    while [[ $path ]]; do ancestors[$path]=yes path=${path%/*}; done
  done
  echo '== usage'
  stat --file-system -c '%S %b %a %c %d %n' -- "${existing[@]}" || true
  echo '== mounts'
  mapfile -t lines </proc/self/mounts
  for line in "${lines[@]}"; do
    target=${line#* }
    target=${target%% *}
    [[ $target == *\\* || ${ancestors[$target]-} ]] || continue
    echo "${line#* }"
  done
}
