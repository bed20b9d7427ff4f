# shellcheck shell=bash
# Follows create-static-pod.sh. Waits up to TIMEOUT seconds for each of IMAGES, which the kubelet pulls in order.
# Log lines before start_time are of earlier pulls.
# Prints a line for each: "pulled", or containerd's log line. Stops at the first timeout, which blocks later pulls.

# The kubelet creates a container's directory after the pull, and before it rejects the container's user.
is_pulled() { compgen -G "/var/lib/kubelet/pods/*/containers/$NAME-$1" >/dev/null; }

print_pull_error() {
  journalctl --quiet --unit=containerd --since="@${start_time:?}" --output=cat |
    grep -F "PullImage \\\"$1\\\" failed" | tail -n 1 | grep .
}

for index in "${!IMAGES[@]}"; do
  deadline=$((SECONDS + TIMEOUT))
  until { is_pulled "$index" && echo pulled; } || print_pull_error "${IMAGES[index]}"; do
    ((SECONDS < deadline)) || exit 0
    sleep 0.1
  done
done
