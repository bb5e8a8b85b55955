"""The examples in the docs and docstrings run, and the reference is complete."""

import doctest
import importlib
import pkgutil
import re
import subprocess
import sys

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [module.name for module in pkgutil.walk_packages(kc.__path__, "keras_capsules.")]


def test_docstring_examples():
    results = [
        doctest.testmod(importlib.import_module(name), globs={"kc": kc, "keras": keras, "np": np})
        for name in MODULES
    ]
    assert sum(result.attempted for result in results) > 20
    assert sum(result.failed for result in results) == 0


def examples(page):
    """Blocks fenced as `python`. Those fenced as `py` are fragments, or take too long."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_page_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(page):
        exec(example, names)
    assert names["kc"] is kc


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8"))
        for file, anchor in links:
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)


def test_the_tables_of_results_show_the_raw_figures():
    subprocess.run([sys.executable, ROOT / "recipes" / "tables.py", "--check"], check=True)


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for name in kc.__all__:
        members = getattr(getattr(kc, name), "__all__", None)
        for public in [f"{name}.{member}" for member in members] if members else [name]:
            assert f"kc.{public}" in reference
