"""The two papers' claims as runnable checks: `python -m jaxfda verify`."""

from jaxfda.verify.claims import Figures, Finding
from jaxfda.verify.report import Report, run

__all__ = ["Figures", "Finding", "Report", "run"]
