"""URL templates: checking them, filling them in, and showing them without their secrets."""

import re
from collections.abc import Collection
from urllib.parse import unquote, urlsplit

PLACEHOLDER = re.compile(r"\{(\w*)\}")


def fault_in(template: str, placeholders: Collection[str] = ("version", "arch", "name")) -> str | None:
    """What is wrong with a template, in words that never quote it."""
    if unknown := sorted(set(PLACEHOLDER.findall(template)) - set(placeholders)):
        return f"has {{{unknown[0]}}}, but may hold only {', '.join(f'{{{name}}}' for name in placeholders)}"
    try:
        parts = urlsplit(template)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or re.search(r"[\x00-\x20\x7f]", template):
        return "is not an http:// or https:// URL (percent-encode spaces, and any / ? # in a password)"
    return None


def fill(template: str, **values: str) -> str:
    return PLACEHOLDER.sub(lambda found: values[found[1]], template)


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def shown(url: str) -> str:
    """Without the login, and without the query, where signed URLs keep their token."""
    return re.sub(r"//(?:[^/]*:.*|[^/]*)@", "//", url.partition("?")[0])
