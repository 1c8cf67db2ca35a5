"""The batched benchmarks beside plain `vmap` and batched PyTorch, on the same device."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import workloads
from benchmarks.peers.textbook import Textbook
from benchmarks.timing import measure
from benchmarks.workloads import KEY, Row, close
from jaxfda import flr, linalg, robust, simulate

MUST, GOAL = 2, 5


def measure_fastest_peer(function, *arrays):
    """The name and timing of `function(textbook, *arrays)` in the faster of the two libraries."""
    import torch

    device = "cpu" if jax.devices()[0].platform == "cpu" else "cuda"
    torch.set_default_device(device)
    tensors = [torch.tensor(np.asarray(array)) for array in arrays]
    arrays = jax.device_put(arrays)

    def in_torch():
        result = function(Textbook(torch), *tensors)
        getattr(torch, device).synchronize()
        return result

    in_jax = jax.jit(functools.partial(function, Textbook(jnp, jax.lax.while_loop)))
    batched = measure(in_torch, least=2)
    peers = {
        "plain vmap": measure(lambda: in_jax(*arrays), least=2),
        "PyTorch": batched._replace(result=batched.result.cpu()),
    }
    return min(peers.items(), key=lambda peer: peer[1].warm)


def measure_s_refits(count):
    x, weights = workloads.null_sample(KEY), jax.device_put(workloads.resamples(count, 200))
    fit, c = robust.s_estimate(x), robust.biweight(6).c
    name, peer = measure_fastest_peer(
        lambda textbook, x, normalized_weights, *start: textbook.converge(
            x, normalized_weights, c, *start
        )[1],
        *(x, weights / 200, fit.location, fit.scatter),
    )
    ours = measure(lambda: robust.refit(x, weights))
    agreement = close(ours.result.scatter, peer.result, 1e-6)
    return Row(f"{count:,} S refits, 200 × 6", name, peer.warm, ours, MUST, GOAL, *agreement)


def measure_simulated_tests(count):
    """The peers only fit the scatters, from as many starts as we use."""
    samples, c = (
        simulate.replicate(workloads.null_sample, KEY, count, progress=False),
        robust.biweight(6).c,
    )
    subsets = np.random.default_rng(0).random((96, 200)).argsort(axis=1)[:, :7]
    name, peer = measure_fastest_peer(
        lambda textbook, x, subsets: textbook.s_fit(x, subsets, c)[1], samples, subsets
    )
    ours = measure(lambda: simulate.replicate(workloads.robust_test, KEY, count, progress=False))
    scatters = jax.vmap(functools.partial(robust.s_estimate, minimum="global"))(
        samples[:200]
    ).scatter
    gaps = np.linalg.slogdet(scatters)[1] - np.linalg.slogdet(np.asarray(peer.result)[:200])[1]
    agreement = np.mean(gaps < 1e-3) >= 0.99, f"as low on {np.sum(gaps < 1e-3)} of {len(gaps)}"
    return Row(
        f"{count:,} simulated robust tests, 200 × 6", name, peer.warm, ours, MUST, GOAL, *agreement
    )


def measure_many_tests(count):
    """The target is a time: 30 s for a million on an H100."""
    options = {"edges": [0.05], "progress": False}
    ours = measure(
        lambda: simulate.summarize(workloads.robust_test, KEY, count, **options), least=1
    )
    size = ours.result.rate.item()
    agreement = abs(size - 0.05) < 0.015 + np.sqrt(1 / count), f"size {size:.4f}"
    work = f"{count:,} simulated robust tests"
    return Row(work, "the target of 30 s a million", 3e-5 * count, ours, 1, 10, *agreement)


def measure_pairs_refits(count, n, p, k):
    x, y, weights = jax.device_put((*workloads.brownian(n, p), workloads.resamples(count, n)))
    name, peer = measure_fastest_peer(
        lambda textbook, *data: textbook.slopes(*data, k), x, y, weights / n
    )
    ours = measure(lambda: flr.refit(x, y, weights, n_components=k))
    work = f"{count:,} pairs refits, {n:,} × {p}, k = {k}"
    return Row(work, name, peer.warm, ours, MUST, GOAL, *close(ours.result.coef, peer.result, 1e-7))


def measure_wild_resamples(count):
    """The peers get their signs ready-made."""
    x, y = jax.device_put(workloads.brownian(200, 100))
    signs = jax.random.rademacher(KEY, (count, 200), float)
    name, peer = measure_fastest_peer(lambda textbook, *data: textbook.wild(*data, 5), x, y, signs)
    ours = measure(lambda: flr.bootstrap(KEY, x, y, n_resamples=count, n_components=5))
    agreement = close(
        ours.result.coef.std(axis=0), np.asarray(peer.result).std(axis=0), 5 / count**0.5
    )
    return Row(
        f"{count:,} wild resamples, 200 × 100", name, peer.warm, ours, MUST, GOAL, *agreement
    )


def measure_coverage_study(count, k):
    """With `k=None` each fit is tuned. The peers get their samples ready-made."""
    design, covers = workloads.curve_design(), workloads.coverage_study(k=k)
    x, y, mean = simulate.replicate(
        lambda key: simulate.regression(key, 201, *design), KEY, count, progress=False
    )
    name, peer = measure_fastest_peer(
        lambda textbook, *data: textbook.covers(*data, k), x, y[:, :200], mean[:, 200]
    )
    ours = measure(lambda: simulate.replicate(covers, KEY, count, progress=False), least=2)
    same = np.mean(np.asarray(ours.result) == np.asarray(peer.result))
    work = f"study of {count:,} {'tuned ' * (k is None)}regressions, 200 × 100"
    # The peers tune by a simpler rule, which changes a few intervals.
    agrees = same > (0.995 if k else 0.95)
    return Row(work, name, peer.warm, ours, MUST, GOAL, agrees, f"{same:.1%} alike")


def measure_batched_eigh(count, q):
    a = workloads.symmetric_matrices(count, q)
    name, peer = measure_fastest_peer(lambda textbook, a: textbook.xp.linalg.eigh(a)[0], a)
    ours = measure(lambda: linalg.eigh(a))
    agreement = close(ours.result[0][:, ::-1], peer.result, 1e-10)
    return Row(f"{count:,} eigh, q = {q}", name, peer.warm, ours, MUST, GOAL, *agreement)


def list_benchmarks(scale):
    """The benchmarks by name, with `scale` times the usual number of replicates."""

    def case(function, count, *arguments):
        return functools.partial(function, round(count * scale), *arguments)

    return {
        "s-refits": case(measure_s_refits, 2000),
        "s-tests": case(measure_simulated_tests, 2000),
        "pairs-200": case(measure_pairs_refits, 2000, 200, 100, 5),
        "pairs-1000": case(measure_pairs_refits, 500, 1000, 500, 8),
        "wild": case(measure_wild_resamples, 10_000),
        "coverage": case(measure_coverage_study, 2000, 5),
        "tuned": case(measure_coverage_study, 2000, None),
        "eigh-6": case(measure_batched_eigh, 10_000, 6),
        "eigh-12": case(measure_batched_eigh, 10_000, 12),
        "many-tests": case(measure_many_tests, 10**6),
    }
