# shellcheck shell=bash
# Prints all that kbs needs to know about a host, in one response. Changes nothing.
# A damaged or unreadable file is reported as empty or absent; it never fails the probe.
shopt -s nullglob

# Prints the section $1 with the lines of the file $2. Each has the prefix $3, so that none can start a section.
print_file() {
  local lines=()
  [[ -f $2 ]] || return 0
  echo "== $1"
  mapfile -t lines <"$2" || true
  ((${#lines[@]} == 0)) || printf '%s\n' "${lines[@]/#/${3-}}"
}

echo '== missing-commands'
is_usable=yes
for name in "${COMMANDS[@]}"; do
  ! type -P "$name" >/dev/null || continue
  echo "$name"
  [[ " ${PROBE_COMMANDS[*]} " != *" $name "* ]] || is_usable=''
done
[[ $is_usable ]] || exit 0
[[ -d /run/systemd/system ]] || { echo '== no-systemd' && exit 0; }

# These parts run beside the rest.
exec {background}< <(print_filesystems; print_conflicts)

printf '== clock\n%(%s)T\n' -1
echo '== uname'
uname -nrm
printf '== ssh\n%s\n' "$SSH_CONNECTION"
print_file os /etc/os-release
print_file machine-id /etc/machine-id ' '
print_file init /proc/1/status
print_file memory /proc/meminfo
echo '== firewalld'
! type -P firewall-cmd >/dev/null || systemctl is-active firewalld || true
echo '== missing-modules'
read -r kernel </proc/sys/kernel/osrelease
if [[ -d /lib/modules/$kernel ]]; then
  for module in "${MODULES[@]}"; do [[ -d /sys/module/$module ]] || modprobe -nq "$module" || echo "$module"; done
else
  # A container, or a kernel whose package was removed: kbs-host can load none of these.
  [[ $(</proc/filesystems) == *overlay* ]] || echo overlay
  [[ -d /proc/sys/net/bridge ]] || echo br_netfilter
  [[ -e /proc/sys/net/netfilter/nf_conntrack_max ]] || echo nf_conntrack
fi
echo '== libc'
getconf GNU_LIBC_VERSION 2>/dev/null || true
echo '== systemd'
systemctl --version
echo '== addresses'
ip -o -4 address
echo '== links'
ip -o link
echo '== routes'
ip -o -4 route
echo '== tools'
for tool in "${TOOLS[@]}"; do if [[ -e $tool && $tool == /* ]] || type -P "$tool" >/dev/null; then echo "$tool"; fi; done
echo '== present'
# shellcheck disable=SC2068 # these are patterns
for path in ${PATHS[@]}; do [[ ! -e $path ]] || echo "$path"; done
echo '== digests'
digests "${!INSTALLED[@]}" || true
echo '== modes'
((${#INSTALLED[@]} == 0)) || stat -L -c '%a %n' -- "${!INSTALLED[@]}" 2>/dev/null || true
echo '== installed'
for path in "${!INSTALLED[@]}"; do echo "${INSTALLED[$path]} $path"; done
# shellcheck disable=SC2068
for path in ${READ[@]}; do print_file "file $path" "$path" '|'; done
cat <&"$background"
