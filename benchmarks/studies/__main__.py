"""Run the simulation studies, and print their tables in percent, with Monte Carlo errors."""

import argparse
from pathlib import Path

from benchmarks.studies import canonical, regression, tables

STUDIES = regression.STUDIES | canonical.STUDIES

parser = argparse.ArgumentParser(prog="python -m benchmarks.studies", description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(STUDIES)}; by default all")
parser.add_argument("--samples", type=int, default=5000, help="for each cell")
parser.add_argument("--checkpoints", type=Path, help="a directory from which a killed run goes on")
options = parser.parse_args()
tables.checkpoint_directory = options.checkpoints
if unknown := set(options.names) - set(STUDIES):
    parser.error(f"unknown studies: {', '.join(unknown)}")
for name in options.names or STUDIES:
    title, study = STUDIES[name]
    tables.show(title, study(options.samples))
