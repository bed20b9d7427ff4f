# shellcheck shell=bash
# The manifest: each file that kbs wrote, with its checksum. Incomplete and malformed lines are ignored.
declare -A INSTALLED=()
if [[ -f $STATE/installed ]]; then
  while read -r digest path; do
    [[ $path == /?* && $path != *[^[:print:]]* ]] || continue
    if is_digest "$digest" || [[ $digest == pending || $digest == none ]]; then INSTALLED[$path]=$digest; fi
  done <"$STATE/installed"
fi

save_manifest() {
  local path lines=''
  for path in "${!INSTALLED[@]}"; do lines+="${INSTALLED[$path]} $path"$'\n'; done
  save "$STATE/installed" "$lines"
}

# Sets `ASIDE` to a hidden name beside $1: on its file system, and ignored by whatever reads that directory.
# shellcheck disable=SC2034
beside() { ASIDE=${1%/*}/.${1##*/}.kbs-$2; }

# False for a drop-in file.
is_unit_file() { [[ ${1%/*} == /etc/systemd/system ]]; }

# Has systemd reread its units if one of the given files is among them.
reload_units_for() { [[ " $*" != *' /etc/systemd/system/'* ]] || systemctl daemon-reload; }

remove_installed() {
  ! is_unit_file "$1" || systemctl disable --now --quiet "${1##*/}" || true
  rm -f "$1"
  unset "INSTALLED[$1]"
}
