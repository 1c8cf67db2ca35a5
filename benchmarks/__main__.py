"""Time jaxfda beside its CPU peers in one run, check that the answers agree, and print ratios."""

import argparse
import math
import sys

import jax

from benchmarks import cpu
from benchmarks.timing import CORES, Missing, duration


def describe(row):
    ratio = row.peer_seconds / row.ours.warm
    verdict = "goal" if ratio >= row.goal else "must" if ratio >= row.must else "MISSED"
    saving = row.peer_seconds - row.ours.warm
    ahead = f"{math.ceil((row.ours.first - row.ours.warm) / saving):,}" if saving > 0 else "never"
    cells = [row.work, row.peer, duration(row.peer_seconds), duration(row.ours.warm)]
    cells += [
        f"{ratio:,.{1 if ratio < 100 else 0}f}×",
        f"{row.must}× / {row.goal}×",
        verdict,
        duration(row.ours.first),
        ahead,
    ]
    return "| " + " | ".join([*cells, row.agreement + ("" if row.agrees else " DISAGREE")]) + " |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the benchmarks whose names start so")
    parser.add_argument("--skfda-python", default=".venv-skfda/bin/python")
    options = parser.parse_args()
    suite = cpu.suite(options.skfda_python)

    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, with {CORES} cores\n")
    print("| work | peer | peer's time | ours | ratio | must / goal | met | first call |", end="")
    print(" ahead from call | answers |\n" + "|---" * 10 + "|")
    all_agree = True
    for name, benchmark in suite.items():
        if not name.startswith(tuple(options.names) or ""):
            continue
        try:
            for row in benchmark():
                print(describe(row), flush=True)
                all_agree &= bool(row.agrees)
        except Missing:
            print(f"| {name} | its peer didn't run: see benchmarks/install_peers.sh |", flush=True)
            all_agree = False
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
