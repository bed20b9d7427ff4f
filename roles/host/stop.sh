# shellcheck shell=bash
# Stops those of UNITS that the host has. With SIGNAL, they get that and no time to end well.
if [[ $SIGNAL ]]; then
  systemctl stop --no-block "${UNITS[@]}" || true
  systemctl kill --signal="$SIGNAL" --kill-who=main "${UNITS[@]}" || true
fi 2>/dev/null
systemctl stop "${UNITS[@]}" 2>/dev/null || ! systemctl is-active "${UNITS[@]}"
