"""The `tabpack-arena` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabarena_configs.errors import InputError, describe, missing_extra

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    options = vars(_parser().parse_args(argv))
    try:
        return _run(options)
    except InputError as error:
        print(f"tabpack-arena: error: {error}", file=sys.stderr)
        return BAD_INPUT
    except OSError as error:  # Such as a full disk.
        print(f"tabpack-arena: error: {describe(error)}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        print("Interrupted. The same command runs the remaining jobs.", file=sys.stderr)
        return INTERRUPTED


def _run(options: dict[str, Any]) -> int:
    if hint := missing_extra():
        raise InputError(hint)
    from tabarena_configs.api import run
    from tabarena_configs.submission import OPTIONS, write_submission

    is_submission = options.pop("command") == "submit"
    report = run(**options, **(OPTIONS if is_submission else {}))
    if len(report.leaderboard):
        board = report.leaderboard.round({"elo": 0, "elo+": 0, "elo-": 0}).round(2)
        print(board.to_string(index=False, na_rep="-", float_format="{:g}".format))
    if report.failures.empty:
        if is_submission:
            print(f"Hand in {write_submission(Path(options['out']))}.")
        return 0
    listing = Path(options["out"], "failures.csv")
    print(f"{len(report.failures)} jobs failed (tracebacks in {listing}):", file=sys.stderr)
    for job in report.failures.itertuples():
        print(f"  {job.config} on {job.dataset}, split {job.fold}: {job.cause}", file=sys.stderr)
    return FAILED


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("expected a JSON object, such as '{\"n_members\": 8}'")
    return value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tabpack-arena")
    summary = "Benchmark TabPack's Default, Tuned and Tuned + Ensembled under TabArena's protocol."
    submission = "Run what a submitter to TabArena must run, and pack what to hand in."
    # Options that are left out take their defaults from `run`.
    commands = parser.add_subparsers(required=True, dest="command")
    command, submit = (
        commands.add_parser(name, help=text, description=text, argument_default=argparse.SUPPRESS)
        for name, text in {"run": summary, "submit": submission}.items()
    )
    for own in (command, submit):
        own.add_argument("--out", required=True, help="directory for results; a rerun resumes")

    group = command.add_argument_group("tasks")
    source = group.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", metavar="DIR", help="Parquet tables, tasks.json or datasets.json")
    source.add_argument("--suite", help="tabarena-lite or tabarena; downloads tasks and results")
    add = group.add_argument
    add("--tasks", nargs="+", metavar="NAME", help="run only these tasks")
    add("--use", help='run only the tasks with this "use" field in the manifest')
    add("--splits", type=int, metavar="N", help="splits of a table without is_test (default: 1)")

    add = command.add_argument_group("methods").add_argument
    add("--n-configs", type=int, metavar="N", help="TabPack's random configs (default: 200)")
    add("--hyperparameters", type=_json_object, metavar="JSON", help="set in every TabPack config")
    add("--one-fit", action="store_true", help="also run the default as a bag that is one fit")
    add("--baselines", nargs="*", metavar="MODEL", help="TabArena models, such as LightGBM")
    add("--baseline-configs", type=int, metavar="N", help="their random configs (default: 0)")
    add("--published", metavar="FILE", help="CSV of per-task errors to rank the run among")

    groups = [
        own.add_argument_group("resources of one job, an 8-fold bag") for own in (command, submit)
    ]
    add = groups[0].add_argument
    add("--time-limit", type=float, metavar="SECONDS", help="default: 3600")
    add("--gpus", type=int, metavar="N", help="default: 1 if this machine has one, else 0")
    for add in (group.add_argument for group in groups):
        add("--cpus", type=int, metavar="N", help="default: this machine's, up to 8")
        add("--memory", type=float, metavar="GB", help="default: the machine's; on Ray, a share")
        add("--ray", metavar="ADDRESS", help="run jobs on this Ray cluster; 'local' starts one")
    return parser
