"""With `--output json`, stdout gets exactly one JSON document, however the command ends."""

import json
import re
import sys
from collections.abc import Sequence
from itertools import pairwise, takewhile

from bootstrap.cli.results import problem_data
from bootstrap.errors import KbsError


def is_json_requested(arguments: Sequence[str]) -> bool:
    """Read the raw `arguments`, because a usage error leaves no parsed ones."""
    if {("lab", "run"), ("lab", "shell")} & set(pairwise(arguments)):
        # The options belong to the command that the lab runs.
        return False
    formats = [
        found[1] or found[2] or following
        for argument, following in pairwise([*takewhile(lambda argument: argument != "--", arguments), ""])
        if (found := re.fullmatch(r"--output(?:=(.*))?|-[vy]*o(.*)", argument))
    ]
    return formats[-1:] == ["json"]


def format_failure(output: str, errors: Sequence[KbsError]) -> str:
    """Add `ok` and `problems` to the partial result that the command printed as `output`, if any."""
    try:
        result = json.loads(output)
    except ValueError:
        sys.stderr.write(output)
        result = {}
    fields = result if isinstance(result, dict) else {"result": result}
    return json.dumps({**fields, "ok": False, "problems": [*map(problem_data, errors)]}, indent=2, default=str) + "\n"
