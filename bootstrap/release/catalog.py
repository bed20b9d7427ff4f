"""Which upstream component ships each binary."""

ARCHITECTURES = ("amd64", "arm64")
BINARIES = {
    "kubernetes": ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet", "kube-proxy"),
    "etcd": ("etcd", "etcdctl", "etcdutl"),
    "containerd": ("containerd", "containerd-shim-runc-v2", "ctr"),
    "runc": ("runc",),
    "cni": ("bridge", "host-local", "loopback", "portmap"),
    "flannel": ("flanneld",),
}
COMPONENT_OF = {name: component for component, names in BINARIES.items() for name in names}
