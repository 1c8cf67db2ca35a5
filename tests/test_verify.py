import json

import numpy as np
import pytest

from jaxfda import verify
from jaxfda.__main__ import main
from jaxfda.verify import printed, sensitivity

ERRATA = {*(f"A{i}" for i in range(1, 8)), *(f"B{i}" for i in range(1, 6))}


def test_every_claim_holds_and_all_twelve_misprints_are_exposed(capsys):
    assert main(["verify", "--json", "--replicates", "1500"]) == 0
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert {f["erratum"] for f in findings if f["verdict"] == "misprint exposed"} >= ERRATA


def test_a_wrong_formula_fails(monkeypatch, capsys):
    right = printed.Theorems.equation_7
    monkeypatch.setattr(printed.Theorems, "equation_7", lambda self: right(self) * 1.000001)
    assert main(["verify", "--claims", "mslca.eq7"]) == 1
    assert "FAILED" in capsys.readouterr().out


def test_a_wrong_limit_fails_its_simulation(monkeypatch):
    right = printed.Theorems.lemma_1
    monkeypatch.setattr(printed.Theorems, "lemma_1", lambda self: right(self) * 1.2)
    assert not verify.run(["mslca.lem1"], replicates=1500).passed


def test_a_misprint_that_passes_fails(monkeypatch):
    monkeypatch.setattr(printed, "psi", lambda t, c: t * np.maximum(1 - t**2 / c**2, 0) ** 2)
    assert verify.run(["B1"]).findings[0].verdict == "FAILED to expose"


def test_the_extra_term_of_theorem_3_2_is_the_whole_misprint():
    case = sensitivity.case_of(0, "identity")
    beta = case.analysis.eigenvectors
    within = case.autodiff.scatter * sensitivity.same_block(sensitivity.SIZES)
    extra = -np.einsum("ij,mik,kj->mj", beta, within, beta)[:, None] * beta / 2
    as_printed = case.paper.theorem_3_2_ii(case.analysis.eigenvalues, beta)
    np.testing.assert_allclose(as_printed - extra, case.autodiff.directions, atol=1e-8)


def test_an_unknown_claim_lists_the_known_ones(capsys):
    with pytest.raises(SystemExit):
        main(["verify", "--claims", "nothing"])
    assert "flr.eq9" in capsys.readouterr().err
