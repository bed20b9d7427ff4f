"""Prints results to stdout, as text or as JSON."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from bootstrap.cli.options import Format
from bootstrap.cli.progress import elapsed
from bootstrap.errors import KbsError, raise_all
lazy from bootstrap.workflows.up import Outcome
lazy from bootstrap.workflows.validate import Report


def show(output: Format, data: Any, lines: Iterable[str]) -> None:
    print(json.dumps(data, indent=2, default=str) if output is Format.json else "\n".join(lines))


def problem_data(error: KbsError) -> dict[str, object]:
    return {"where": error.where, "what": error.what, "details": error.details, "next": error.fix}


def show_outcome(output: Format, outcome: Outcome) -> None:
    seconds = round(elapsed(), 1)

    def lines() -> Iterator[str]:
        state = "is up on the hosts that answered" if outcome.missed else "is up"
        yield f"Kubernetes {outcome.version} {state}" + ("; there was nothing to change" if outcome.idle else "")
        yield f"  API         {outcome.api}" + (
            "" if outcome.api_answers else " (does not answer: MASTER_ADVERTISE_ADDRESS)"
        )
        yield f"  kubeconfig  {outcome.kubeconfig}"
        yield f"  took        {seconds} s"

    show(output, {**vars(outcome), "missed": list(map(problem_data, outcome.missed)), "seconds": seconds}, lines())
    raise_all(outcome.missed)


def show_report(output: Format, report: Report) -> None:
    def lines() -> Iterator[str]:
        for check in report.checks:
            yield f"{'ok' if check.usable and not check.problems else 'FAIL':<5} {check.name:<13} {check.summary}"
            yield from (f"      {line}" for problem in check.problems for line in str(problem).splitlines())
        yield f"The cluster is {report.verdict}."

    checks = [{**vars(check), "problems": list(map(problem_data, check.problems))} for check in report.checks]
    show(output, {"verdict": report.verdict, "checks": checks}, lines())
