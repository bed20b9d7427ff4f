# shellcheck shell=bash
# Stops etcd, and moves the data of a member that was removed from the cluster from DATA to ASIDE.
systemctl stop etcd
mkdir -m 700 "$ASIDE"
mv "$DATA/member" "$ASIDE/"
sync "$DATA" "$ASIDE"
