"""Other Kubernetes installers, and the paths where their state can conflict with a cluster of kbs."""

from dataclasses import dataclass

KUBELET_ROOT = "/var/lib/kubelet"
KUBELET_CHECKPOINTS = frozendict(
    {
        f"{KUBELET_ROOT}/cpu_manager_state": "cpuManagerPolicy",
        f"{KUBELET_ROOT}/memory_manager_state": "memoryManagerPolicy",
    }
)
"""Each file with the field of the kubelet's configuration that its policy must match."""

CNI_CONFIG_DIRECTORY = "/etc/cni/net.d"
CNI_CONFIG_PATTERNS = tuple(f"{CNI_CONFIG_DIRECTORY}/*.{suffix}" for suffix in ("conf", "conflist", "json"))
"""containerd loads the first of these files by name, and no other."""


@dataclass(frozen=True)
class Installer:
    name: str
    units: tuple[str, ...]
    """Services that run its cluster."""
    paths: tuple[str, ...]
    """These exist once it has made the host part of a cluster."""
    uninstall_command: str


INSTALLERS = (
    Installer(
        "kubeadm",
        ("kubelet",),
        (
            *("/etc/kubernetes/admin.conf", "/etc/kubernetes/kubelet.conf"),
            *("/etc/kubernetes/manifests/etcd.yaml", "/etc/kubernetes/manifests/kube-apiserver.yaml"),
            *(f"{KUBELET_ROOT}/config.yaml", f"{KUBELET_ROOT}/kubeadm-flags.env"),
        ),
        "kubeadm reset",
    ),
    Installer(
        "k3s",
        ("k3s", "k3s-agent"),
        ("/etc/rancher/k3s", "/etc/systemd/system/k3s.service", "/etc/systemd/system/k3s-agent.service"),
        "k3s-uninstall.sh (k3s-agent-uninstall.sh on an agent)",
    ),
    Installer(
        "RKE2", ("rke2-server", "rke2-agent"), ("/etc/rancher/rke2", "/var/lib/rancher/rke2"), "rke2-uninstall.sh"
    ),
    Installer("k0s", ("k0scontroller", "k0sworker"), ("/var/lib/k0s",), "k0s stop; k0s reset"),
    Installer("MicroK8s", ("snap.microk8s.daemon-kubelite",), ("/var/snap/microk8s",), "snap remove microk8s"),
)
