"""Runs the OpenSSH client's programs on the operator's machine."""

import subprocess
from collections.abc import Mapping

from bootstrap.errors import KbsError

TIMEOUT_SECONDS = 30


def run_openssh(
    *command: str, stdin: str = "", environment: Mapping[str, str] | None = None, detach: bool = False
) -> subprocess.CompletedProcess[str]:
    """Runs `command` and returns its result. With `detach` it has no terminal, so it reads prompts from `stdin`."""
    try:
        return subprocess.run(
            command,
            capture_output=True,
            errors="surrogateescape",
            input=stdin,
            env=environment,
            start_new_session=detach,
            timeout=TIMEOUT_SECONDS,
        )
    except OSError as error:
        fix = "install the OpenSSH client" if command[0] in ("ssh", "ssh-keygen") else "correct your ssh config"
        raise KbsError(f"cannot run {command[0]}: {error.strerror}", fix=fix) from None
    except subprocess.TimeoutExpired:
        fix = "check the commands that your ssh config runs (Match exec, KnownHostsCommand)"
        raise KbsError(f"{command[0]} timed out after {TIMEOUT_SECONDS} s", fix=fix) from None
