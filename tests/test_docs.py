"""Every Python example in the README and the docs runs, one page at a time."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from jaxfda.__main__ import main

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page):
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")


def test_the_command_line_runs_a_study_of_each_method(tmp_path, capsys):
    assert main(["--replicates", "20", "--checkpoints", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert re.search(r"classical +inf +0\.05 +p-value +20 +0 .* 1 \(0\)", output)
    assert output.count("paper's interval") == 8
    assert {path.name for path in tmp_path.iterdir()} == {"coverage.json", "size.json"}
