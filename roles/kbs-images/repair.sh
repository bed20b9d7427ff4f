# shellcheck shell=bash disable=SC2004 # the arrays are keyed by path
# Repairs unpacked layers in place. containerd never unpacks a layer twice, and deleting one would take its containers.

# get_layer_directory NAMESPACE CHAIN_ID: prints the directory of that layer, if the snapshotter exposes one.
get_layer_directory() {
  local client=(/opt/kubernetes/bin/ctr --namespace "$1" snapshots --snapshotter "$SNAPSHOTTER") mounts
  "${client[@]}" delete kbs-view 2>/dev/null || true
  mounts=$("${client[@]}" view --mounts kbs-view "$2") || return
  # containerd 1.7 may have collected it already.
  "${client[@]}" delete kbs-view 2>/dev/null || true
  # The topmost layer comes first.
  [[ ! $mounts =~ /snapshots/([0-9]+(/fs)?)[\":] ]] || echo "$SNAPSHOTS/${BASH_REMATCH[1]}"
}

# repair_layer EXPECTED ACTUAL: copies each file that is missing from the directory ACTUAL, or differs. Others are not touched.
repair_layer() (
  declare -A actual=()
  mkdir -p "$2"
  cd "$2" || exit
  while IFS= read -r -d '' line; do actual[${line:66}]=${line:0:64}; done < <(find . -type f -exec sha256sum --zero {} +)
  cd "$1" || exit
  while IFS= read -r -d '' path; do
    [[ -e $2/$path || -L $2/$path ]] || cp -aT "$path" "$2/$path"
  done < <(find . -mindepth 1 -print0)
  while IFS= read -r -d '' line; do
    path=${line:66}
    [[ ${actual[$path]-${line:0:64}} != "${line:0:64}" ]] || continue
    echo "repairing $2/${path#./}" >&2
    cp -afT "$path" "$2/$path"
  done < <(find . -type f -exec sha256sum --zero {} +)
)

# A blob's name is its checksum. An import writes a blob again only if its file is missing.
delete_damaged_blobs() {
  local digest path
  while read -r digest path; do
    [[ ${path##*/} == "$digest" ]] || rm -f "$path"
  done < <(find "$ROOT/io.containerd.content.v1.content/blobs/sha256" -type f -exec sha256sum {} +)
}

import_scratch_copy() {
  delete_namespace "$SCRATCH_NAMESPACE" && import_archive "$SCRATCH_NAMESPACE" "$1" >/dev/null
}

# Imports the archive $1, compares each layer with a newly unpacked copy, and sets LAYERS to the layers' directories.
import_and_repair() {
  local chain _ expected actual
  import_scratch_copy "$1" || { delete_damaged_blobs && import_scratch_copy "$1"; }
  import_and_pin "$1"
  LAYERS=()
  while read -r chain _; do
    [[ $chain == sha256:* ]] || continue
    expected=$(get_layer_directory "$SCRATCH_NAMESPACE" "$chain")
    actual=$(get_layer_directory k8s.io "$chain")
    [[ $expected && $actual ]] || continue
    repair_layer "$expected" "$actual"
    LAYERS+=("$actual")
  done < <(/opt/kubernetes/bin/ctr --namespace "$SCRATCH_NAMESPACE" snapshots --snapshotter "$SNAPSHOTTER" list)
  delete_namespace "$SCRATCH_NAMESPACE"
}
