"""The command line: a factorial study of each method, or `verify` to check both papers."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxfda import demo
from jaxfda.verify import report


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m jaxfda", description="Run a factorial simulation study of each method."
    )
    parser.add_argument(
        "--replicates",
        dest="cell_replicates",
        metavar="N",
        type=int,
        default=demo.DEFAULT_REPLICATES,
        help="in each cell; default %(default)s",
    )
    parser.add_argument("--checkpoints", type=Path, help="a directory to resume a killed run from")
    purpose = "Check the claims of both papers. The exit status is 1 if a check fails."
    verify = parser.add_subparsers(dest="command").add_parser(
        "verify", help=purpose, description=purpose
    )
    verify.add_argument(
        "--claims", nargs="+", help="names, starts of names such as mslca, or errata such as B4"
    )
    verify.add_argument(
        "--replicates",
        type=int,
        default=report.DEFAULT_REPLICATES,
        help="default %(default)s, at least 1500",
    )
    verify.add_argument("--seed", type=int, default=0, help="default %(default)s")
    verify.add_argument("--json", action="store_true", help="print JSON in place of the table")
    options = parser.parse_args(arguments)
    # The tables hold Greek letters, which a redirected stream may not encode by default.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    if options.command is None:
        try:
            for table in demo.run_studies(options.cell_replicates, options.checkpoints):
                print(table, flush=True)
        except ValueError as error:
            parser.error(str(error))
        return 0
    try:
        found = report.run(
            options.claims, replicates=options.replicates, seed=options.seed, progress=True
        )
    except ValueError as error:
        verify.error(str(error))
    print(found.to_json() if options.json else found)
    return 0 if found.passed else 1


if __name__ == "__main__":
    sys.exit(main())
