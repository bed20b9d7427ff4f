"""Stores, per user, the values that each version of a config file yields. Only keyed digests are stored."""

import hmac
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bootstrap import atomic

FORMAT = 1
MAX_VERSIONS = 200
MAX_VALUES_PER_NAME = 8


@dataclass
class FileVersion:
    path: str
    # The names that sourcing the file is sure to put in the environment.
    exported_names: list[str]
    # By name, the digest of its assignment and of the assignments that it is built from.
    expressions: dict[str, str]
    # By name, the digests of the values that sourcing the file has given it.
    values: dict[str, list[str]] = field(default_factory=dict)
    # The digests of environment values that an earlier version, which kbs never read, may have given.
    ambiguous_values: list[str] = field(default_factory=list)


class History:
    """Versions, oldest first. With no `path`, nothing is read or stored."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._key = os.urandom(32)
        self.versions: list[FileVersion] = []
        self.warnings: list[str] = []
        try:
            if path:
                self._parse(path.read_bytes())
        except FileNotFoundError, NotADirectoryError:
            pass
        except OSError, ValueError, KeyError, TypeError, AttributeError:
            self.warnings.append(f"{path} is damaged or unreadable; kbs starts a new history of config values")

    def compute_digest(self, name: str, text: str) -> str:
        return hmac.digest(self._key, f"{name}={text}".encode(errors="surrogatepass"), "sha256")[:8].hex()

    def get_versions(self, path: str) -> list[FileVersion]:
        return [version for version in self.versions if version.path == path]

    def add_version(self, version: FileVersion) -> None:
        """Store `version` as the latest of its file, merged with an earlier record of the same assignments."""
        own_versions = self.get_versions(version.path)
        for earlier in own_versions:
            if (earlier.expressions, earlier.exported_names) == (version.expressions, version.exported_names):
                for name, digests in earlier.values.items():
                    merged = dict.fromkeys([*digests, *version.values.get(name, ())])
                    version.values[name] = [*merged][-MAX_VALUES_PER_NAME:]
                version.ambiguous_values = sorted({*earlier.ambiguous_values, *version.ambiguous_values})
                self.versions.remove(earlier)
        self.versions = [*self.versions, version][-MAX_VERSIONS:]
        if self._path and own_versions[-1:] != [version]:
            data = {"format": FORMAT, "key": self._key.hex(), "versions": [*map(vars, self.versions)]}
            # A read-only home must not stop a run. Without a history, kbs only refuses more values as ambiguous.
            with suppress(OSError):
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                atomic.write(self._path, json.dumps(data).encode())

    def _parse(self, content: bytes) -> None:
        data = json.loads(content)
        if data["format"] != FORMAT:
            raise ValueError(data["format"])
        versions = [FileVersion(**fields) for fields in data["versions"]]
        self._key, self.versions = bytes.fromhex(data["key"]), versions
