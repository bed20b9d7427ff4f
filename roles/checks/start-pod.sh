# shellcheck shell=bash
# Follows create-static-pod.sh. Starts an echo server in the pod's network namespace.
# Prints the pod's process id and address.
tasks=/run/containerd/io.containerd.runtime.v2.task/k8s.io

pid=''
deadline=$((SECONDS + PATIENCE))
declare -A seen
until [[ $pid ]]; do
  ((SECONDS < deadline)) || exit 1
  sleep 0.05
  for file in "$tasks"/*/init.pid; do
    [[ ${seen[$file]-} ]] && continue
    seen[$file]=yes
    spec=$(<"${file%/*}/config.json") || continue
    [[ $spec == *"sandbox-name\":\"$NAME"* && $spec == *'container-type":"sandbox"'* ]] && pid=$(<"$file")
  done
done

systemd-run --quiet --collect --unit "$NAME-echo" --property "RuntimeMaxSec=$LIFETIME" \
  nsenter --net="/proc/$pid/ns/net" systemd-socket-activate --listen "0.0.0.0:$PORT" --accept --inetd cat
read -r _ _ _ address _ < <(nsenter --net="/proc/$pid/ns/net" ip -o -4 address show scope global)
echo "$pid ${address%/*}"
