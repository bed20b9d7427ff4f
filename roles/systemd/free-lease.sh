# shellcheck shell=bash
# Frees the lease NAME if an earlier process on this host holds it. That process has ended, since its unit is starting,
# and the cluster would otherwise have no leader until the lease ran out.
set -euo pipefail
api() { "${KUBECTL[@]}" --request-timeout=2s --namespace=kube-system "$@"; }
lease=$(api get --raw "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/$NAME" 2>/dev/null) || exit 0
[[ $lease =~ \"holderIdentity\":(\""$HOSTNAME"_[0-9a-f-]{36}\") ]] || exit 0
# With the test, a lease that another master has taken meanwhile stays its own.
path='"path": "/spec/holderIdentity"'
api patch lease "$NAME" --type=json \
  --patch="[{\"op\": \"test\", $path, \"value\": ${BASH_REMATCH[1]}}, {\"op\": \"replace\", $path, \"value\": \"\"}]"
