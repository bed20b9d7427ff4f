# shellcheck shell=bash
# kbs-stamp UNIT FILE...: waits for the unit's mounts, then records which files it starts with, so that a later
# run can tell whether it needs a restart. MOUNT_UNITS and MOUNT_PATHS pair units with the paths that they use.
paths=("${SHARED_PATHS[@]}")
for index in "${!MOUNT_UNITS[@]}"; do [[ ${MOUNT_UNITS[index]} != "$1" ]] || paths+=("${MOUNT_PATHS[index]}"); done
if [[ " ${EARLY_UNITS[*]} " == *" $1 "* ]]; then
  # The network waits for these units, and a mount may wait for the network, so systemd retries the start instead.
  # They write to the disk only for SELinux.
  [[ ! -e /sys/fs/selinux/enforce ]] || require_mounts "${paths[@]}" || exit
else
  wait_for_mounts "${paths[@]}"
fi
mkdir -p /run/kbs/started
REFRESH_CACHE=yes digests "${@:2}" >"/run/kbs/started/$1"
