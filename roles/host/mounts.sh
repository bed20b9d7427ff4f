# shellcheck shell=bash
# Finds file systems that are configured, in fstab or by an enabled mount unit, but not mounted.

# Sets CONFIGURED_MOUNTS to the mount points, as they are written.
load_configured_mounts() {
  local source target unit line
  CONFIGURED_MOUNTS=()
  if [[ -f /etc/fstab ]]; then
    while read -r source target _ || [[ $source ]]; do
      [[ $source != '#'* && $target == /?* ]] || continue
      printf -v target '%b' "${target//\\/\\0}"
      CONFIGURED_MOUNTS+=("$target")
    done </etc/fstab
  fi
  for unit in /etc/systemd/system/*.{wants,requires}/*.mount; do
    [[ -f $unit ]] || continue
    while read -r line || [[ $line ]]; do
      [[ ! $line =~ ^Where\ *=\ *(/.+) ]] || CONFIGURED_MOUNTS+=("${BASH_REMATCH[1]}")
    done <"$unit"
  done
}

# Prints each configured mount point that is not mounted and is at, above or below one of the given paths.
# Symbolic links are followed. It starts no process while every configured mount point is mounted.
list_unmounted() {
  local -A mounted=()
  local target line lines path candidates=() paths=()
  mapfile -t lines </proc/self/mounts
  for line in "${lines[@]}"; do
    target=${line#* }
    target=${target%% *}
    [[ $target != *\\* ]] || printf -v target '%b' "${target//\\/\\0}"
    mounted[$target]=yes
  done
  load_configured_mounts
  for target in "${CONFIGURED_MOUNTS[@]}"; do [[ ${mounted[${target%/}]-} ]] || candidates+=("$target"); done
  ((${#candidates[@]} && $#)) || return 0

  mapfile -d '' paths < <(realpath --canonicalize-missing --zero -- "$@")
  while IFS= read -r -d '' target; do
    [[ -z ${mounted[$target]-} ]] || continue
    for path in "${paths[@]}"; do
      if [[ $path/ == "$target"/* || $target == "$path"/* ]]; then
        echo "$target"
        mounted[$target]=reported
        break
      fi
    done
  done < <(realpath --canonicalize-missing --zero -- "${candidates[@]}")
}

# Fails if list_unmounted finds a mount point for the given paths.
require_mounts() {
  local missing
  missing=$(list_unmounted "$@")
  [[ $missing ]] || return 0
  echo "${missing//$'\n'/, } is configured as a mount point but is not mounted; mount it, or remove it from /etc/fstab" >&2
  return 1
}

# Returns when list_unmounted finds no mount point for the given paths.
wait_for_mounts() {
  require_mounts "$@" || while [[ $(list_unmounted "$@") ]]; do sleep 1; done
}
