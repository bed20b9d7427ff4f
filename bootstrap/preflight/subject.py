"""What a check is given."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bootstrap.cluster import layout
from bootstrap.cluster.record import Member
from bootstrap.components.catalog import binaries_of
from bootstrap.components.model import Component
from bootstrap.components.yaml_files import read_mapping
from bootstrap.config.settings import Settings
from bootstrap.release.blobs import Blob
from bootstrap.remote.facts import Facts

Findings = Iterator[tuple[str, str]]
"""What is wrong, each with its fix. Each is an error, unless it is an `Advisory`."""

OTHER_BUILDS = "set BINARIES_DIR to builds for this host, or unset it and BUNDLE to download the upstream builds"


class Advisory(NamedTuple):
    """A finding that is reported as a warning, and does not stop the run."""

    what: str
    fix: str


@dataclass(frozen=True)
class Subject:
    settings: Settings
    member: Member
    facts: Facts
    components: tuple[Component, ...]
    members: tuple[Member, ...]
    kubernetes: str
    """Empty while it is not known."""
    binaries: Mapping[str, Blob] = field(default_factory=dict)

    @property
    def new(self) -> bool:
        return layout.OWNER not in self.facts.files

    @property
    def new_binaries(self) -> list[Blob]:
        """Those that it needs and does not have yet."""
        blobs = (self.binaries.get(name) for name in binaries_of(self.components))
        return [blob for blob in blobs if blob and blob.sha256 not in self.facts.digests.values()]

    def has_kubelet_override(self, field_name: str) -> bool:
        """Whether KUBELET_CONFIG_FILE sets `field_name`, or KUBELET_EXTRA_ARGS the flag of the same name."""
        file, words = self.settings.kubelet_config_file, self.settings.extra_args.get("kubelet", ())
        flags = {word.partition("=")[0].replace("-", "").replace("_", "") for word in words}
        return field_name.lower() in flags or (
            file is not None and field_name in read_mapping(file, "KUBELET_CONFIG_FILE")
        )
