"""Reading a file's sha256 from the lists that release pages give."""

import json
import re
from contextlib import suppress

from bootstrap.config.downloads import SHA256, sha256_in


def listed(document: str, file: str) -> str | None:
    """The checksum of `file` in a bare digest, in sha256sum's output (signed or not) or in a GitHub release."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return sha256_in({asset["name"]: asset.get("digest") for asset in json.loads(document)["assets"]}[file])
    # GitHub's list of assets has a button that copies each digest.
    if button := re.search(rf'<clipboard-copy [^>]*digest for {re.escape(file)}"[^>]*>', document):
        digest = re.search(rf'value="sha256:({SHA256})"', button[0])
        return sha256_in(digest[1]) if digest else None
    line = re.search(rf"^({SHA256})[ \t]+\*?(?:\S*/)?{re.escape(file)}\s*$", document, re.MULTILINE)
    return sha256_in(line[1] if line else document)
