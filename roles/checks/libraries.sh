# shellcheck shell=bash
# Prints the checksum of each file that the loader would take for the libraries NAMES, and for those that they need.
# The processor's features follow, since a build may ask for those too.
files=()
while read -r name place; do
  [[ " ${NAMES[*]} " != *" $name "* ]] || files+=("${place##* }")
done <<<"$(ldconfig -p)"
((${#files[@]}))
while read -r _ _ path _; do [[ $path != /* ]] || files+=("$path"); done <<<"$(ldd "${files[@]}")"
cksum "${files[@]}"
while read -r line; do
  [[ $line != flags* && $line != Features* ]] || { echo "$line" && break; }
done </proc/cpuinfo
