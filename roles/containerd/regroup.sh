# shellcheck shell=bash
# With cgroup v1, systemd moves a pod's sandbox out of its own devices cgroup, where runc looks for it. A starting
# containerd would take it for dead, and the pod would be restarted. This moves each back.
shopt -s nullglob
for task in /run/containerd/io.containerd.runtime.v2.task/k8s.io/*; do
  pid=$(<"$task/init.pid") || continue
  while IFS=: read -r _ controller path; do
    if [[ $controller == name=systemd && $path == *"${task##*/}.scope" ]]; then
      echo "$pid" >"/sys/fs/cgroup/devices$path/cgroup.procs"
    fi
  done <"/proc/$pid/cgroup"
done
