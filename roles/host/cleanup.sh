# shellcheck shell=bash
# Removes what killed runs and power cuts left behind.

# remove_stale_files PATH...: only the holder of the cluster's lock writes drafts, so each one that it finds is stale.
# A staging directory may belong to a run that needs no lock: its shell names its process in /run.
remove_stale_files() {
  local path pid
  for path; do
    if [[ $path == /opt/.kbs-stage-* ]]; then
      pid=''
      read -r pid 2>/dev/null <"/run/kbs-shell-${path#/opt/.kbs-stage-}" || true
      [[ $path != "$STAGE" && ! -d /proc/${pid:-none} ]] || continue
    fi
    rm -rf --one-file-system "$path"
  done
}
