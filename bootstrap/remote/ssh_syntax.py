"""The quoting and the expansions of ssh_config(5), for the values that `ssh -G` prints unexpanded."""

import os
import pwd
import re
from collections.abc import Mapping

_ESCAPE = r"""\\['"\\]"""
# An atomic group, so that a quote that is not closed is never matched again as an escape or a plain character.
_PART = rf"""(?>{_ESCAPE}|\\ |"(?>{_ESCAPE}|[^"])*+"|'(?>{_ESCAPE}|[^'])*+'|[^ \t'"])"""


def split_arguments(text: str, *, allow_comment: bool = False) -> list[str]:
    """Splits `text` as ssh does. Unlike in a shell, a backslash also escapes within single quotes.

    Raises ValueError for a quote that is not closed.
    """
    arguments = []
    while (text := text.lstrip(" \t")) and not (allow_comment and text.startswith("#")):
        if not (match := re.match(rf"{_PART}+", text)):
            raise ValueError("a quote is not closed")
        arguments.append("".join(map(_unquote, re.findall(_PART, match[0]))))
        text = text[match.end() :]
    return arguments


def _unquote(part: str) -> str:
    return re.sub(_ESCAPE, lambda match: match[0][1], part[1:-1]) if part[0] in "'\"" else part[-1]


def expand_tokens(text: str, tokens: Mapping[str, str], *, environment: bool = True) -> str:
    """Replaces each `%x` with `tokens["x"]` and, if `environment`, each `${NAME}`. Results are not expanded again.

    Raises ValueError for an unknown token or an unset variable, as ssh refuses both.
    """

    def get_replacement(match: re.Match[str]) -> str:
        if match[0].startswith("%"):
            if (value := {**tokens, "%": "%"}.get(match[0][1:])) is None:
                raise ValueError(f"{match[0]} is not a token of this option")
        elif not match[0].endswith("}") or (value := os.environ.get(match[0][2:-1])) is None:
            raise ValueError(f"the environment variable {match[0]} is not set")
        return value

    return re.sub(r"%.?|\$\{[^}]*}?" if environment else r"%.?", get_replacement, text)


def expand_tilde(path: str) -> str:
    """Expands `~` and `~user` from the user database: ssh ignores $HOME. Raises ValueError for an unknown user."""
    if not path.startswith("~"):
        return path
    user, _, rest = path[1:].partition("/")
    try:
        home = (pwd.getpwnam(user) if user else pwd.getpwuid(os.getuid())).pw_dir
    except KeyError:
        raise ValueError(f"there is no user {user or os.getuid()}") from None
    return f"{home.removesuffix('/')}/{rest.lstrip('/')}"


def expand_path(path: str, tokens: Mapping[str, str]) -> str:
    return expand_tokens(expand_tilde(path), tokens)
