"""etcd, the API server, the controller manager and the scheduler."""

from collections.abc import Iterable, Mapping

from bootstrap.cluster import layout
from bootstrap.components.model import Component, File, Port, Site, text_file
from bootstrap.pki.certificates import Identity
from bootstrap.pki.vault import Vault
from bootstrap.release.versions import numbers
from bootstrap.templates import script

KEPT_SNAPSHOTS = 4
ETCD_CERTS = "/run/kbs/etcd"


class Etcd(Component):
    name = "etcd"
    masters_only = True
    stage = "core"
    binaries = ("etcd",)
    companions = ("etcdctl", "etcdutl")
    ports = (Port(layout.ETCD_PORT, "masters"), Port(layout.ETCD_PEER_PORT, "masters", vital=True))
    shared = ("etcd-ca.crt",)
    data = (layout.ETCD_DATA,)
    leftovers = (f"{layout.ETCD_DATA}/member/wal",)
    check = f"{layout.ETCDCTL} --command-timeout=3s get health"
    reserved_flags = frozendict(
        dict.fromkeys(("name", "data-dir", "wal-dir", "config-file", "force-new-cluster", "initial-cluster-state"), "")
        | {"initial-cluster": "MASTERS"}
    )

    def identities(self, site: Site) -> Iterable[Identity]:
        yield Identity("etcd", "etcd", "etcd-ca", names=site.own_names)
        yield Identity("etcd-peer", "etcd-peer", "etcd-ca", names=site.own_names)
        yield Identity("etcdctl", "etcdctl", "etcd-ca", operator=True)

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        read = [f"{layout.CERTS}/etcd{name}" for name in ("-ca.crt", ".crt", ".key", "-peer.crt", "-peer.key")]
        prepare = script("etcd/prepare.sh", DATA=layout.ETCD_DATA, COPIES=ETCD_CERTS, FILES=read)
        yield text_file(f"{layout.CFG}/etcd-prepare.sh", prepare, live=True)
        path = f"{layout.CFG}/etcd-snapshot.sh"
        values = {"ETCDCTL": layout.ETCDCTL.split(), "FOLDER": layout.SNAPSHOTS, "KEEP": KEPT_SNAPSHOTS}
        yield text_file(
            path, script("host/mounts.sh", "etcd/snapshot-mounts.sh", "etcd/snapshot.sh", **values), live=True
        )
        yield from self.periodic("kbs-snapshot", [path], calendar="0/6:00")

    def values(self, site: Site) -> Mapping[str, object]:
        return {"version": numbers(site.cluster.versions.etcd), "certs": ETCD_CERTS}


class ApiServer(Component):
    name = "kube-apiserver"
    masters_only = True
    stage = "core"
    binaries = ("kube-apiserver",)
    companions = ("kubectl",)
    ports = (Port(layout.API_PORT, "all", vital=True),)
    shared = ("ca.crt", "etcd-ca.crt", "front-proxy-ca.crt", "service-account.key", "service-account.pub")
    data = (layout.AUDIT_LOGS,)
    check = f"{layout.KUBECTL} --request-timeout=3s get --raw=/readyz"
    reserved_flags = frozendict(
        {
            "admission-control": "ADMISSION_CONTROL",
            "enable-admission-plugins": "ADMISSION_CONTROL",
            "disable-admission-plugins": "DISABLE_ADMISSION_CONTROL",
            "admission-control-config-file": "ADMISSION_CONFIG_FILE",
            "service-cluster-ip-range": "SERVICE_CLUSTER_IP_RANGE",
        }
        # Each of these would pass the gate, and yet cut the cluster off from its data.
        | dict.fromkeys(("secure-port", "etcd-servers", "etcd-prefix", "encryption-provider-config"), "")
    )

    def identities(self, site: Site) -> Iterable[Identity]:
        settings, service = site.settings, "kubernetes.default.svc"
        names = {
            *site.own_names,
            *("kubernetes", "kubernetes.default", service, f"{service}.{settings.dns_domain}"),
            *(str(settings.service_range[1]), site.member.dialed, site.cluster.advertise_address),
            *(str(settings.advertise_ip or site.member.address), *settings.extra_sans),
        }
        yield Identity("kube-apiserver", "kube-apiserver", names=frozenset(names), client=False)
        yield Identity("kube-apiserver-etcd", "kube-apiserver", "etcd-ca")
        yield Identity("kube-apiserver-kubelet", "kube-apiserver-kubelet-client")
        yield Identity("front-proxy", "front-proxy-client", "front-proxy-ca")
        yield Identity("local-admin", "kbs-local-admin", group="system:masters", operator=True)

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        yield self.config(site, "encryption.yaml", secret=True, key=vault.files["encryption.key"].decode().strip())
        yield self.config(site, "audit.yaml")
        if configuration := site.cluster.admission.configuration:
            yield text_file(f"{layout.CFG}/kube-apiserver-admission.yaml", configuration)
        yield self.kubeconfig(site, "local-admin", f"https://127.0.0.1:{layout.API_PORT}", live=True)
        # So that a lost CERT_DIR can be rebuilt from any master.
        yield text_file(layout.ROOTS, vault.dumps(), secret=True, live=True)


class _Controller(Component):
    masters_only = True
    stage = "control"

    def identities(self, site: Site) -> Iterable[Identity]:
        yield Identity(self.name, f"system:{self.name}", names=site.own_names)

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        yield self.kubeconfig(site)
        free = script("systemd/free-lease.sh", NAME=self.name, KUBECTL=layout.KUBECTL.split())
        yield text_file(f"{layout.CFG}/{self.name}-free-lease.sh", free, live=True)


class ControllerManager(_Controller):
    name = "kube-controller-manager"
    binaries = ("kube-controller-manager",)
    ports = (Port(10257, "itself"),)
    shared = ("ca.crt", "ca-chain.crt", "ca-signer.crt", "ca.key", "service-account.key")
    reserved_flags = frozendict({"allocate-node-cidrs": "", "cluster-cidr": "FLANNEL_NET", "secure-port": ""})


class Scheduler(_Controller):
    name = "kube-scheduler"
    binaries = ("kube-scheduler",)
    ports = (Port(10259, "itself"),)
    shared = ("ca.crt",)
    reserved_flags = frozendict({"secure-port": ""})
