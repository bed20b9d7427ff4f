# shellcheck shell=bash
# Gives the user etcd the directory DATA, and copies in COPIES of the certificates FILES, which are root's alone.
set -euo pipefail

# Teardown deletes only an account that has this marker.
mark_created() { : >"/var/lib/kbs/made-etcd-$1" && sync /var/lib/kbs; }

if ! getent group etcd >/dev/null; then
  mark_created group
  groupadd --system etcd
fi
if ! getent passwd etcd >/dev/null; then
  mark_created user
  # userdel also deletes a user's primary group of the same name, so that must be one that kbs created.
  primary=(--no-user-group)
  [[ ! -e /var/lib/kbs/made-etcd-group ]] || primary=(--gid etcd)
  useradd --system "${primary[@]}" --home-dir "$DATA" --no-create-home --shell /sbin/nologin etcd
fi
[[ ! -L $DATA ]] || DATA=$(realpath --canonicalize-missing "$DATA")
install -d -m 700 -o etcd -g etcd "$DATA" "$COPIES"
# Other entries, such as lost+found, are not etcd's.
[[ ! -d $DATA/member ]] || chown -R etcd:etcd "$DATA/member/"
install -m 400 -o etcd -g etcd "${FILES[@]}" "$COPIES"
