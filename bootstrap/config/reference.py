"""The names of images and registries, completed as containerd completes them."""

import re
from dataclasses import dataclass

from bootstrap.errors import KbsError

DOCKER_HUB = "docker.io"
DOCKER_HUB_SERVER = "registry-1.docker.io"
LONGEST_NAME = 512
DIGEST = "sha256:[0-9a-f]{64}"
_HOST = r"(?:[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[[0-9a-fA-F:]+\])(?::[0-9]+)?"
_WORD = r"[a-z0-9]++(?:(?:__|[._]|-+)[a-z0-9]++)*"
_PATH = rf"({_WORD}(?:/{_WORD})*)(?::(\w[\w.-]{{0,127}}))?(?:@({DIGEST}))?"


@dataclass(frozen=True)
class Reference:
    host: str
    repository: str
    tag_or_digest: str

    def __str__(self) -> str:
        return f"{self.host}/{self.repository}{'@' if ':' in self.tag_or_digest else ':'}{self.tag_or_digest}"


def registry_host(server: str) -> str:
    """The host in a name or URL, with Docker Hub's several names as one."""
    host = server.rpartition("://")[2].partition("/")[0].lower()
    return DOCKER_HUB if host in ("index.docker.io", DOCKER_HUB_SERVER) else host


def parse_reference(image: str) -> Reference:
    host, slash, path = image.partition("/")
    if not (slash and (host == "localhost" or re.search("[.:A-Z]", host))):
        host, path = DOCKER_HUB, image
    found = len(image) <= LONGEST_NAME and re.fullmatch(_PATH, path, re.ASCII)
    if not found or not re.fullmatch(_HOST, host):
        fix = "write it as [HOST/]name[:TAG][@sha256:DIGEST], with the name in lower case"
        raise KbsError(f"{image!r:.80} is not an image's name", fix=fix)
    repository, tag, digest = found.groups()
    host = DOCKER_HUB if host == "index.docker.io" else host
    if host == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    # containerd drops the tag of a name that has a digest too.
    return Reference(host, repository, digest or tag or "latest")
