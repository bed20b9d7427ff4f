#!/usr/bin/env bash
# Prints the path of an interpreter for .python-version: one from PATH, or else conda-forge's, installed in .python/.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(<.python-version)
prefix=$PWD/.python

# A pyenv shim exists even if its version is not selected, and a build from source may lack these modules.
print_if_usable() {
  "$1" -c 'import compression.zstd, ensurepip, os, ssl, sys
assert "%d.%d" % sys.version_info[:2] == sys.argv[1]
print(os.path.realpath(sys.executable))' "$version" 2>/dev/null
}

install_python() {
  echo "Python $version is not on PATH; installing conda-forge's in $prefix"
  /usr/bin/python3 -c 'import ensurepip' 2>/dev/null || make packages
  rm -rf "$prefix"
  /usr/bin/python3 -m venv "$prefix/installer"
  "$prefix/installer/bin/pip" install --quiet py-rattler
  "$prefix/installer/bin/python" tools/install_python.py "$version" "$prefix" "$prefix/installer/cache"
  rm -rf "$prefix/installer"
  # conda-forge's OpenSSL has its own CA list, which lacks the CAs that were added to this machine.
  ln -sf /etc/ssl/certs/ca-certificates.crt "$prefix/ssl/cacert.pem"
  sync --file-system "$prefix"
  touch "$prefix/installed"
}

mapfile -t candidates < <(type -ap "python$version" python3)
[[ ! -e $prefix/installed ]] || candidates+=("$prefix/bin/python3")
for candidate in "${candidates[@]}"; do
  if print_if_usable "$candidate"; then exit; fi
done

trap '(($? == 0)) || echo "error: could not install Python $version
  next: check that PyPI and conda-forge are reachable, or put python$version on PATH; then run make again" >&2' EXIT
install_python >&2
print_if_usable "$prefix/bin/python3"
