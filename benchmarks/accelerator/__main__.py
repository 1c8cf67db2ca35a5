"""Check every public kernel against NumPy, then time and profile the batched work beside its peers.

Without a GPU, the accelerator's route runs on the CPU.
"""

import argparse
import json
import multiprocessing
import sys
import time
from pathlib import Path

import jax

from benchmarks.accelerator import checks, rows
from benchmarks.accelerator.profiles import format_profile, profile_call
from benchmarks.timing import duration
from jaxfda._runtime.limits import count_cores
from jaxfda._runtime.routes import use_route

MAX_CHECK_PROCESSES = 12
"""The checks spend their time compiling. Each process takes about 1 GB of the GPU's memory."""


def run_checks(names, deadline):
    """Yield a record for each check. One that crashes or passes the deadline has failed."""
    count = max(1, min(MAX_CHECK_PROCESSES, count_cores(), len(names)))
    with multiprocessing.get_context("spawn").Pool(count) as pool:
        results = {name: pool.apply_async(checks.run_check, [name]) for name in names}
        for name, result in results.items():
            try:
                record = result.get(max(0, deadline - time.monotonic()))
            except multiprocessing.TimeoutError:
                record = {"name": f"check-{name}", "passed": False, "message": "no answer in time"}
            verdict = "ok" if record["passed"] else f"FAILED: {record['message']}"
            print(f"{record['name']:<28} {verdict}", flush=True)
            yield record


def run_benchmark(name, benchmark):
    """Yield the record of one row, and then that of its profile."""
    row = benchmark()
    ratio = row.peer_seconds / row.ours.warm
    print(
        f"\n{row.work}: {duration(row.ours.warm)} (first call {duration(row.ours.first)})\n"
        f"  {ratio:.1f}× {row.peer} ({duration(row.peer_seconds)}); the target is {row.must}×\n"
        f"  answers: {row.agreement}{'' if row.agrees else ' FAILED'}",
        flush=True,
    )
    timings = {"seconds": row.ours.warm, "first_call_seconds": row.ours.first, "ratio": ratio}
    peer = {"peer": row.peer, "peer_seconds": row.peer_seconds, "agreement": row.agreement}
    yield {"name": name, "work": row.work, "passed": bool(row.agrees), **timings, **peer}
    profile = profile_call(row.ours.function, row.ours.warm)
    print(format_profile(profile), flush=True)
    yield {"name": f"profile-{name}", "passed": True, **profile}


def run_benchmarks(benchmarks, deadline):
    for name, benchmark in benchmarks.items():
        if time.monotonic() > deadline:
            print(f"\n{name}: skipped at the time limit; name it to run it", flush=True)
            continue
        try:
            with use_route("accelerator"):
                yield from run_benchmark(name, benchmark)
        except Exception as error:  # Such as a card's memory: the other rows may still run.
            print(f"\n{name}: FAILED: {error!r:.500}", flush=True)
            yield {"name": name, "passed": False, "message": repr(error)}


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="prefixes of rows, or of check- names; default all"
    )
    parser.add_argument("--scale", type=float, default=1, help="of the number of replicates")
    parser.add_argument("--minutes", type=float, default=8, help="after which no row is started")
    parser.add_argument(
        "--output", type=Path, default=Path("accelerator.jsonl"), help="appended to"
    )
    options = parser.parse_args(arguments)
    deadline, prefixes = time.monotonic() + 60 * options.minutes, tuple(options.names) or ""
    check_names = [name for name in checks.CHECKS if f"check-{name}".startswith(prefixes)]
    benchmarks = rows.list_benchmarks(options.scale)
    benchmarks = {name: row for name, row in benchmarks.items() if name.startswith(prefixes)}
    if not check_names and not benchmarks:
        parser.error(f"no row starts so; the rows are check, {', '.join(rows.list_benchmarks(1))}")

    setting = {"device": jax.devices()[0].device_kind, "jax": jax.__version__}
    print(f"JAX {setting['jax']} on {setting['device']}; saving to {options.output}\n", flush=True)
    failures = []
    for records in (run_checks(check_names, deadline), run_benchmarks(benchmarks, deadline)):
        for record in records:
            with options.output.open("a", encoding="utf-8") as file:
                print(json.dumps(setting | record), file=file)
            failures += [] if record["passed"] else [record["name"]]
    print(f"\nFailed: {', '.join(failures)}" if failures else "\nAll answers agree.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
