"""The command line."""

import argparse
import sys
from pathlib import Path

from . import REPO, Failure, bundle, cases, recordings, runner
from .machine import Machine

BUNDLE = REPO / "target/gpu-bundle"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check", description="Checks cudatrace on a real GPU.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    build = verbs.add_parser("bundle", help="build what the GPU machine needs; takes no GPU")
    build.add_argument("folder", nargs="?", type=Path, default=BUNDLE)
    listing = verbs.add_parser("list", help="name the cases")
    run = verbs.add_parser("run", help="run cases; takes no cargo and no network")
    run.add_argument("--bundle", type=Path, default=BUNDLE, metavar="DIR")
    run.add_argument("--out", type=Path, default=REPO / "target/gpu-check", metavar="DIR", help="for results and logs")
    run.add_argument("--jobs", type=int, default=12, help="cases at once (default: %(default)s)")
    run.add_argument("--rounds", type=int, default=15, help="of each benchmark (default: %(default)s)")
    run.add_argument(
        "--time-limit", type=float, default=540, metavar="SECONDS", help="for the whole run (default: %(default)s)"
    )
    for verb in (listing, run):
        verb.add_argument("cases", nargs="*", metavar="GROUP-or-CASE", help="a name or a pattern (default: all)")
    fixtures = verbs.add_parser("fixtures", help="store the recordings of a run's cases as fixtures; takes zstd")
    fixtures.add_argument("logs", type=Path, metavar="LOGS", help="the run's logs.tar.gz")
    fixtures.add_argument("cases", nargs="+", metavar="GROUP-or-CASE")
    fixtures.add_argument("--bundle", type=Path, default=BUNDLE, metavar="DIR")
    return parser.parse_args()


def main() -> int:
    options = parse()
    cases.load()
    try:
        if options.verb == "bundle":
            bundle.build(options.folder.resolve())
            return 0
        chosen = cases.select(options.cases)
        if options.verb == "list":
            print("\n".join(case.name + " (alone)" * case.alone for case in chosen))
            return 0
        if options.verb == "fixtures":
            recordings.write_fixtures(options.logs, chosen, options.bundle / "cudatrace")
            return 0
        machine = Machine(options.bundle.resolve(), options.rounds)
        return 0 if runner.run(chosen, machine, options.out, options.jobs, options.time_limit) else 1
    except Failure as failure:
        print(f"gpu-check: {failure}", file=sys.stderr)
        return 2
