"""The manual's examples run, its links lead somewhere, and its API reference is current."""

import pathlib
import re

import pytest

from docs import build_api

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    """A page that defines a preprocessing_fn also has it analyzed, on the features below."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for number, example in enumerate(examples(page)):
        exec(compile(example, f"{page.name}, example {number + 1}", "exec"), names)
        if "def preprocessing_fn" in example and "AnalyzeDataset" not in "".join(examples(page)):
            outputs = analyze(names["preprocessing_fn"], tmp_path / str(number))
            assert all(len(values) == 60 for values in outputs.values())


def analyze(preprocessing_fn, folder):
    import numpy as np

    from tests import support

    random = np.random.default_rng(0)
    shapes = {
        "pixels": (64,),
        "means": (3,),
        "covariances": (3,),
        "weight": (),
        "tokens": (5, 16),
        "mask": (5,),
        "x": (8,),
    }
    columns = {name: random.random((60, *shape), np.float32) for name, shape in shapes.items()}
    columns |= {
        name: [[random.random()] * (n % 7 > 0) for n in range(60)] for name in ("age", "income")
    }
    columns |= {
        "ids": random.integers(0, 500, (60, 9)).tolist(),
        "tenant": np.array(list("abc") * 20),
    }
    return support.analyze(preprocessing_fn, columns, folder)(columns)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_reference_is_current():
    assert (ROOT / "docs/api.md").read_text() == build_api.page(), "run python -m docs.build_api"
