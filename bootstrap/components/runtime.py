"""The container runtime and its preloaded images."""

from collections.abc import Iterable, Mapping
from urllib.parse import quote

from bootstrap.cluster import layout
from bootstrap.components.model import Component, File, Site, text_file
from bootstrap.config.settings import Settings
from bootstrap.pki.vault import Vault
from bootstrap.release.versions import numbers
from bootstrap.templates import script

CNI_PLUGINS = ("bridge", "host-local", "loopback", "portmap")


def mirrors(settings: Settings) -> dict[str, tuple[str, ...]]:
    hub = settings.registry_mirrors.get("docker.io", ()) + settings.runtime.docker_hub_mirrors
    return {**settings.registry_mirrors, **({"docker.io": hub} if hub else {})}


class Containerd(Component):
    name = "containerd"
    runs_pods = True
    binaries = ("containerd",)
    companions = ("containerd-shim-runc-v2", "ctr", "runc", *CNI_PLUGINS)
    tools = ("iptables",)
    modules = ("bridge", "veth", "nft_compat", "xt_comment")
    data = ("/run/containerd", "/run/nri", "/var/lib/cni")
    reserved_flags = frozendict({"config": "DOCKER_OPTS", "root": "DOCKER_OPTS", "address": "", "state": ""})

    def get_data_paths(self, site: Site) -> tuple[str, ...]:
        return (site.settings.runtime.data_root, *self.data)

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        cluster, settings = site.cluster, site.settings
        version = numbers(cluster.versions.containerd)
        yield self.config(site, "config.toml", secret=bool(cluster.registry_credentials), version=version)
        if not site.facts.cgroup_v2:
            yield text_file(f"{layout.CFG}/containerd-regroup.sh", script("containerd/regroup.sh"), live=True)
        registries = {name: (f"https://{name}", f"http://{name}") for name in settings.runtime.insecure_registries}
        for registry in sorted({*registries, *mirrors(settings)}):
            urls = dict.fromkeys(mirrors(settings).get(registry, ()) + registries.get(registry, ()))
            content = site.render("containerd/hosts.toml", urls=urls)
            yield text_file(f"{layout.CFG}/registries/{registry}/hosts.toml", content, live=True)
        if cluster.registry_ca:
            yield text_file(f"{layout.CFG}/registry-ca/ca.pem", cluster.registry_ca)
        if proxies := settings.host_proxies:
            own = (site.link.interface.network, settings.service_range, settings.pod_range, f".{settings.dns_domain}")
            direct = [*filter(None, [proxies.get("NO_PROXY")]), "localhost", "127.0.0.0/8", ".svc", *own]
            yield self.config(site, "proxy.env", secret=True, proxies=proxies, direct=direct)

    def values(self, site: Site) -> Mapping[str, object]:
        return {"plugins": CNI_PLUGINS}


class PreloadedImages(Component):
    name = "kbs-images"
    check = f"bash {layout.CFG}/kbs-images.sh check"

    def get_data_paths(self, site: Site) -> tuple[str, ...]:
        return (site.settings.runtime.data_root, layout.IMAGES)

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        blobs = site.cluster.archives.get(site.facts.arch, ())
        archives = [File(f"{layout.IMAGES}/{quote(blob.name)}", blob.sha256) for blob in blobs]
        yield from archives
        runtime = site.settings.runtime
        load = script(
            *("kbs-images/namespace.sh", "kbs-images/repair.sh", "kbs-images/load.sh"),
            ARCHIVES=[file.path for file in archives],
            CHECKSUMS=[file.sha256 for file in archives],
            ROOT=runtime.data_root,
            SNAPSHOTTER=runtime.snapshotter,
        )
        yield text_file(f"{layout.CFG}/kbs-images.sh", load)
