"""The kernels of one warm call, and the fraction of its time in which the device is idle."""

import collections
import re
import tempfile
from pathlib import Path

import jax

BUSIEST_COUNT = 5


def read_kernel_events(path):
    """Yield (name, start, end), in seconds, for each kernel and copy on the first device."""
    planes = {plane.name: plane for plane in jax.profiler.ProfileData.from_file(str(path)).planes}
    is_gpu = jax.devices()[0].platform == "gpu"
    for line in planes["/device:GPU:0" if is_gpu else "/host:CPU"].lines:
        for event in line.events:
            # A CPU's loops are events too, and they enclose the operations in their bodies.
            is_loop = event.name.startswith(("while", "cond", "call"))
            is_operation = "hlo_op" in dict(event.stats) and not is_loop
            if line.name.startswith("Stream") if is_gpu else is_operation:
                yield event.name, event.start_ns / 1e9, event.end_ns / 1e9


def measure_union(intervals):
    """Return the length of the union of (start, end) intervals."""
    total, covered_end = 0.0, 0.0
    for start, end in sorted(intervals):
        total += max(0.0, end - max(start, covered_end))
        covered_end = max(covered_end, end)
    return total


def profile_call(function, warm_seconds):
    """Profile one call. The profiler slows the host, so idle time is relative to `warm_seconds`."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory, profiler_options=options):
            jax.block_until_ready(function())
        events = list(read_kernel_events(next(Path(directory).rglob("*.xplane.pb"))))
    seconds, launches = collections.Counter(), collections.Counter()
    for name, start, end in events:
        seconds[name] += end - start
        launches[name] += 1
    busiest = [
        {"name": name, "fraction": total / seconds.total(), "launches": launches[name]}
        for name, total in seconds.most_common(BUSIEST_COUNT)
    ]
    busy_seconds = measure_union(event[1:] for event in events)
    idle_fraction = max(0.0, 1 - busy_seconds / warm_seconds)
    return {"idle_fraction": idle_fraction, "launches": len(events), "busiest": busiest}


def format_profile(profile):
    lines = [f"  device idle {profile['idle_fraction']:.0%}, {profile['launches']:,} launches"]
    for kernel in profile["busiest"]:
        name = re.sub(r"^void |\w+::", "", kernel["name"])
        lines.append(f"  {kernel['fraction']:5.0%} {kernel['launches']:>7,} × {name:.70}")
    return "\n".join(lines)
