# shellcheck shell=bash
# Frees the ports that listen.sh holds, and prints each UDP way of WAYS along which nothing came.
patience=20
for way in "${WAYS[@]}"; do
  [[ $way == udp/* ]] || continue
  until [[ $(<"$NOTES/heard")$'\n' == *"$way"$'\n'* ]]; do
    ((patience-- > 0)) || { echo "$way" && break; }
    sleep 0.1
  done
done
read -ra listeners <"$NOTES/listeners"
rm -r "$NOTES"
for pid in "${listeners[@]}"; do
  kill "$pid" 2>/dev/null || continue
  while [[ -e /proc/$pid/fd/3 ]]; do sleep 0.01; done
done
