# shellcheck shell=bash
# Follows apply.sh. Lets the unprivileged pods of a network add-on write its plugins, configuration and state.
for directory in /opt/cni/bin /etc/cni/net.d; do
  add "fcontext -a -t container_file_t '$directory(/.*)?'" "fcontext -d '$directory(/.*)?'"
  mkdir -p "$directory"
  restorecon -R "$directory"
done
# The policy has a rule of its own for this path. /run is empty at each boot, when this script runs again.
mkdir -p /run/flannel
chcon -R -t container_file_t /run/flannel
