"""Running the claims, and reporting their findings."""

import dataclasses
import json
import math
from collections.abc import Sequence

import jax
from tqdm import tqdm

from jaxfda._core.text import listing, table
from jaxfda._validation.options import as_count
from jaxfda.verify import asymptotics, limits, sensitivity, spectral
from jaxfda.verify.claims import Claim, Finding, Settings

CLAIMS = (*spectral.CLAIMS, *limits.CLAIMS, *sensitivity.CLAIMS, *asymptotics.CLAIMS)
DEFAULT_REPLICATES = 4000
_LEAST_REPLICATES = 1500
"""With fewer, Monte Carlo error would hide some of the misprints."""


@dataclasses.dataclass(frozen=True)
class Report:
    """The findings of one run. `print` it for the table."""

    findings: tuple[Finding, ...]
    replicates: int
    seed: int

    @property
    def passed(self) -> bool:
        """Whether every corrected claim holds and every misprint is exposed."""
        return all(finding.passed for finding in self.findings)

    def to_json(self) -> str:
        """The findings as JSON. A figure that is absent or not finite is null."""

        def as_dict(finding: Finding) -> dict[str, object]:
            figures = finding.figures._asdict().items()
            finite = {
                name: x if x is not None and math.isfinite(x) else None for name, x in figures
            }
            words = {
                name: getattr(finding, name) for name in ("name", "statement", "erratum", "verdict")
            }
            return {**words, **finite, "passed": finding.passed}

        settings = {"passed": self.passed, "replicates": self.replicates, "seed": self.seed}
        return json.dumps({**settings, "findings": list(map(as_dict, self.findings))}, indent=2)

    def __str__(self) -> str:
        def cells(finding: Finding) -> dict[str, str]:
            corrected, expected, tolerance, printed, error, _ = finding.figures
            return {
                "claim": finding.name,
                "as printed": f"{corrected if printed is None else printed:.3g}",
                "corrected": "" if printed is None else f"{corrected:.3g}",
                "should be": f"{expected:g} ± {tolerance:.2g}",
                "MC error": "" if error is None else f"{error:.2g}",
                "verdict": finding.verdict + (f" ({finding.erratum})" if finding.erratum else ""),
                "figure": finding.statement,
            }

        rows = list(map(cells, self.findings))
        lines = table({name: [row[name] for row in rows] for name in rows[0]}, most=len(rows))
        n_failed = sum(not finding.passed for finding in self.findings)
        total = f"Checks: {len(rows) - n_failed} passed and {n_failed} failed"
        return f"{lines}\n\n{total}, with {self.replicates:,} replicates and seed {self.seed}."


def select(claims: Sequence[str] | None) -> list[Claim]:
    """The claims that have one of these errata, or whose names start with one of these."""
    patterns = [claims] if isinstance(claims, str) else claims or [""]

    def matches(claim: Claim, pattern: str) -> bool:
        return claim.name.startswith(pattern) or claim.erratum == pattern.upper()

    if unknown := [p for p in patterns if not any(matches(claim, p) for claim in CLAIMS)]:
        names = listing((claim.name for claim in CLAIMS), len(CLAIMS))
        raise ValueError(f"no claim matches {listing(unknown)}; the claims are {names}")
    return [claim for claim in CLAIMS if any(matches(claim, p) for p in patterns)]


def run(
    claims: Sequence[str] | None = None,
    *,
    replicates: int = DEFAULT_REPLICATES,
    seed: int = 0,
    progress: bool = False,
) -> Report:
    """Check the papers' claims by computing them.

    Args:
        claims: Names, starts of names such as "mslca", or errata such as "B4". By default, all.
        replicates: The size of each simulation, at least 1,500.
        seed: Of the simulations and the random test points.
        progress: Whether to show a progress bar.

    Examples:
        >>> from jaxfda import verify
        >>> verify.run(["A7"]).findings[0].verdict
        'misprint exposed'
    """
    settings = Settings(
        as_count(replicates, "replicates", _LEAST_REPLICATES), as_count(seed, "seed", 0)
    )
    if not jax.config.jax_enable_x64:
        raise ValueError("the checks need double precision; unset JAX_ENABLE_X64")
    findings = []
    for claim in (bar := tqdm(select(claims), unit="claim", leave=False, disable=not progress)):
        bar.set_description(claim.name)
        findings.append(claim.check(settings))
    return Report(tuple(findings), *settings)
