"""The entry point: every error that a user can cause ends here, as a message and an exit status."""

import gc
import os
import signal
import sys
from contextlib import redirect_stdout
from io import StringIO
from typing import NamedTuple
lazy import traceback

import typer

from bootstrap.atomic import STORAGE_FULL_ERRNOS
from bootstrap.cli.commands import app
from bootstrap.cli.json_output import format_failure, is_json_requested
from bootstrap.cli.options import Status
from bootstrap.errors import KbsError

_TYPER_INTERRUPTED = 130


class _Result(NamedTuple):
    status: int
    errors: tuple[KbsError, ...] = ()


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Nearly all that a run makes lives to its end, so searching it for garbage, at the exit too, is lost time.
    gc.set_threshold(50_000)
    if is_json_requested(sys.argv[1:]):
        with redirect_stdout(StringIO()) as buffer:
            status, errors = _run_command()
        output = format_failure(buffer.getvalue(), errors) if errors else buffer.getvalue()
    else:
        status, output = _run_command().status, ""
    try:
        print(output, end="", flush=True)
    except OSError as error:
        # Keeps Python from complaining again as it flushes stdout on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _report_os_error(error, default_location="stdout").status
    gc.freeze()
    sys.exit(status)


def _run_command() -> _Result:
    try:
        status = app(prog_name="kbs", standalone_mode=False) or 0
    except Status as end:
        return _Result(int(end.args[0]))
    except KbsError as error:
        return _report_errors(*error.causes())
    except OSError as error:
        return _report_os_error(error, default_location="this machine")
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]  # Typer does not export the class of its usage errors.
        return _Result(1, (KbsError(error.format_message(), where="command line", fix="add --help for the usage"),))
    except KeyboardInterrupt, typer.Abort:
        status = _TYPER_INTERRUPTED
    except SystemExit as end:
        # Shell completion ends this way, and so does Typer after a broken pipe.
        return _Result(0) if not end.code else _Result(1, (KbsError("broken pipe", fix="run the command again"),))
    except Exception as error:
        traceback.print_exc()
        what = f"internal error: {type(error).__name__}"
        return _Result(1, (KbsError(what, fix="report it as a bug, with the traceback on stderr"),))
    if status == _TYPER_INTERRUPTED:
        return _report_errors(KbsError("interrupted", fix="run the command again; it carries on from here"))
    return _Result(status)


def _report_os_error(error: OSError, default_location: str) -> _Result:
    if isinstance(error, BrokenPipeError):
        return _Result(1)
    remedy = "free disk space or raise the size limit" if error.errno in STORAGE_FULL_ERRNOS else "fix that"
    what, where = error.strerror or str(error), error.filename or default_location
    return _report_errors(KbsError(what, where=where, fix=f"{remedy}, then run the command again"))


def _report_errors(*errors: KbsError) -> _Result:
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    return _Result(1, errors)
