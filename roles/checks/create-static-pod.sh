# shellcheck shell=bash
# Creates the static pod NAME from MANIFEST, for at most LIFETIME seconds. Instead, it prints "full" and exits if the
# node is near MAX_PODS, or "disabled" if the kubelet reads no directory of static pods.
shopt -s nullglob

# The user may have moved the directory, in KUBELET_CONFIG or with a flag, which has precedence.
directory=''
while read -r key value; do [[ $key != staticPodPath: ]] || directory=${value//[\"\']/}; done <"$KUBELET_CONFIG"
[[ -z $directory || $directory == /* ]] || directory=${KUBELET_CONFIG%/*}/$directory
kubelet_pid=$(systemctl show --property=MainPID --value kubelet) || true
while IFS= read -r -d '' argument; do
  [[ $argument != --pod[-_]manifest[-_]path=* ]] || directory=${argument#*=}
done 2>/dev/null <"/proc/$kubelet_pid/cmdline" || true
if [[ -z $directory || -f $directory ]]; then
  echo disabled
  exit
fi

# On a full node the kubelet would evict a user's pod to admit a static one.
sandboxes=(/run/containerd/io.containerd.grpc.v1.cri/sandboxes/*)
if ((${#sandboxes[@]} + 2 > MAX_PODS)); then
  echo full
  exit
fi

# The kubelet finds a new directory within fileCheckFrequency, 20 s by default.
directory=$(realpath --canonicalize-missing "$directory")
created_paths=("$directory/$NAME.json")
parent=$directory
while [[ $parent && ! -e $parent ]]; do
  created_paths+=("$parent")
  parent=${parent%/*}
done

# The service NAME deletes the pod, and its timer starts it if this run is killed.
systemd-run --quiet --collect --unit "$NAME" --on-active="$LIFETIME" rm --force --dir "${created_paths[@]}"
[[ -d $directory ]] || mkdir -p "$directory"
printf '%s' "$MANIFEST" >"$directory/.$NAME"
mv "$directory/.$NAME" "$directory/$NAME.json"
