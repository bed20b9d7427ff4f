# shellcheck shell=bash
# Restarts each pod whose shim is not the installed binary, and waits up to $TIMEOUT seconds for those shims to exit.
shim=$BIN/containerd-shim-runc-v2
processes=()
for process in /proc/[0-9]*; do
  mapfile -d '' -t arguments 2>/dev/null <"$process/cmdline" || continue
  [[ ${arguments[0]-} == "$shim" && ! $process/exe -ef $shim ]] || continue
  [[ " ${arguments[*]} " =~ \ -namespace\ k8s\.io\ .*-id\ ([0-9a-f]+)\  ]] || continue
  # Once its sandbox has exited, the kubelet stops the pod's containers gracefully and starts them under a new shim.
  if "$BIN/ctr" --namespace k8s.io tasks kill --signal KILL "${BASH_REMATCH[1]}" 2>/dev/null; then
    processes+=("$process")
  elif ! grep -qsx "PPid:[[:space:]]*${process#/proc/}" /proc/[0-9]*/status; then
    # containerd kills the containers of a shim that it cannot load, but not the shim.
    kill -KILL "${process#/proc/}" 2>/dev/null || true
  fi
done

# A pod with a longer grace period is restarted all the same, after this script has returned.
deadline=$((SECONDS + TIMEOUT))
for process in "${processes[@]}"; do
  while [[ -e $process/exe ]] && ((SECONDS < deadline)); do sleep 0.2; done
done
