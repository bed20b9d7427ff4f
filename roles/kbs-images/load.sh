# shellcheck shell=bash
# Imports each of ARCHIVES once, and pins its images so that the kubelet never collects them.
# With "check" it only fails if an archive's marker, or a file that the marker lists, is damaged.
set -euo pipefail
shopt -s nullglob inherit_errexit
SNAPSHOTS=$ROOT/io.containerd.snapshotter.v1.$SNAPSHOTTER/snapshots
# The markers are stored with the images, so they go when the images do.
MARKERS=$ROOT/kbs-imported
# A marker lists this many files of each layer, the largest ones, which keeps the check fast.
SAMPLE_SIZE=16
MAX_FSYNC_COUNT=64

import_archive() { /opt/kubernetes/bin/ctr --namespace "$1" images import --local --snapshotter "$SNAPSHOTTER" "$2"; }

import_and_pin() {
  local word name _
  import_archive k8s.io "$1" | while read -r word name _; do
    [[ $word != unpacking ]] || /opt/kubernetes/bin/ctr --namespace k8s.io images label "$name" io.cri-containerd.pinned=pinned
  done
}

# Prints the marker for LAYERS: "SIZE MTIME PATH" lines, then "end".
format_marker() {
  local layer
  for layer in "${LAYERS[@]}"; do
    find "$layer" -type f -size +0 ! -path $'*\n*' -printf '%s %Ts %p\n' | sort -rn | sed -n "1,${SAMPLE_SIZE}p"
  done
  echo end
}

# A few files are synced singly, which does not wait for other programs' writes. For many, one syncfs is faster.
sync_layers() {
  local paths=()
  (($# == 0)) || mapfile -d '' paths < <(find "$@" -type f,d -print0)
  if (($# && ${#paths[@]} <= MAX_FSYNC_COUNT)); then
    sync "${paths[@]}" "${@%/*}" "$SNAPSHOTS"
  else
    sync --file-system "$SNAPSHOTS"
  fi
}

# Succeeds if the given markers are complete and the files that they list are unchanged.
are_intact() {
  local marker line lines expected='' paths=()
  for marker; do
    [[ -s $marker ]] || return
    mapfile -t lines <"$marker"
    [[ ${lines[-1]} == end ]] || return
    for line in "${lines[@]:0:${#lines[@]}-1}"; do
      [[ $line =~ ^[0-9]+\ -?[0-9]+\ ("$SNAPSHOTS"/[0-9]+)(/.+) ]] || return
      # containerd deletes the layers of an image that was removed or replaced.
      [[ -d ${BASH_REMATCH[1]} ]] || continue
      expected+=$line$'\n'
      paths+=("${BASH_REMATCH[1]}${BASH_REMATCH[2]}")
    done
  done
  ((${#paths[@]} == 0)) || [[ $(stat -c '%s %Y %n' -- "${paths[@]}" 2>&1)$'\n' == "$expected" ]]
}

if [[ ${1-} == check ]]; then
  are_intact "${CHECKSUMS[@]/#/$MARKERS/}" || { echo 'a preloaded image is damaged, or its import did not finish' && exit 1; }
  exit
fi

# In an empty store no layer can be damaged, and each new directory comes from the import.
existing=("$SNAPSHOTS"/*)
declare -A listed=()
# In turn: containerd locks a layer by its file name, which archives share, and the loser backs off for seconds.
for index in "${!ARCHIVES[@]}"; do
  marker=$MARKERS/${CHECKSUMS[index]}
  ! are_intact "$marker" || continue
  if ((${#existing[@]})); then
    import_and_repair "${ARCHIVES[index]}"
  else
    import_and_pin "${ARCHIVES[index]}"
    LAYERS=()
    for layer in "$SNAPSHOTS"/[0-9]*; do [[ ${listed[$layer]-} ]] || LAYERS+=("$layer") listed[$layer]=yes; done
  fi
  # containerd does not sync the files that it unpacks.
  mkdir -p "$MARKERS" "$SNAPSHOTS"
  sync_layers "${LAYERS[@]}"
  format_marker >"$marker"
  sync "$marker" "$MARKERS"
done
