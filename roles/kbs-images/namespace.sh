# shellcheck shell=bash
# Deletes one containerd namespace. Other namespaces keep their images, even where they share blobs with it.

# Holds the second copy of an image while the first is verified.
# shellcheck disable=SC2034
SCRATCH_NAMESPACE=kbs-verify

# delete_namespace NAME [CTR_OPTION...]: none of its containers may be running.
delete_namespace() {
  local client=(/opt/kubernetes/bin/ctr "${@:2}" --namespace "$1") kind names
  [[ $'\n'$("${client[@]}" namespaces list --quiet)$'\n' == *$'\n'"$1"$'\n'* ]] || return 0
  for kind in containers images leases; do
    mapfile -t names < <("${client[@]}" "$kind" list --quiet)
    ((${#names[@]} == 0)) || "${client[@]}" "$kind" delete "${names[@]}" >/dev/null || return
  done
  # Deleting a lease with --sync runs the garbage collector, which removes the snapshots and the content.
  "${client[@]}" leases create --id kbs-collect >/dev/null &&
    "${client[@]}" leases delete --sync kbs-collect >/dev/null &&
    "${client[@]}" namespaces remove "$1" >/dev/null
}
