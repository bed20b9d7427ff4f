# shellcheck shell=bash
# Prints the drop-ins of UNIT, and its log since the Unix time SINCE, newest line first.
echo '== drop-ins'
systemctl show --value -p DropInPaths "$UNIT" || true
echo '== log'
# Beside --since, -n takes the first lines unless they are reversed.
journalctl --no-pager -q -o cat -r -n 300 --since "@$SINCE" -u "$UNIT"
