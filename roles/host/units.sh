# shellcheck shell=bash
# The state of UNITS, what each started with, and the result of its command in CHECKS.
echo '== units'
states=$(systemctl show -p Id,LoadState,ActiveState,SubState,UnitFileState,NRestarts,InvocationID,Job,FragmentPath "${UNITS[@]/%/.service}")
echo "$states"
echo '== started'
for unit in "${UNITS[@]}"; do
  [[ -f /run/kbs/started/$unit ]] || continue
  while read -r line; do echo "$unit $line"; done <"/run/kbs/started/$unit" || true
done
echo '== listening'
ss -Hltun
echo '== complaints'
while IFS='=' read -r key value; do
  case $key in
  Id) unit=${value%.service} ;;
  ActiveState) [[ $value == active ]] && active+=" $unit " ;;
  esac
done <<<"$states"
for index in "${!UNITS[@]}"; do
  [[ ${CHECKS[index]} && ${active-} == *" ${UNITS[index]} "* ]] || continue
  {
    said=$(eval "${CHECKS[index]}" 2>&1) || {
      said=${said//$'\n'/ }
      echo "${UNITS[index]} ${said:0:4000}"
    }
  } &
done
wait
