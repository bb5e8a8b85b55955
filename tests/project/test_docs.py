"""The manual's examples and commands do what it says, and its reference is complete."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jupytext
import keras
import numpy as np
import pytest

import keras_capsules as kc
from processes import together
from support import ROOT, assert_close, python_blocks

DOCS = ROOT / "docs"
OUTSIDE_THE_SITE = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("saved_models/**/*.md")]
PAGES = [*OUTSIDE_THE_SITE, *DOCS.rglob("*.md")]
MODULES = [module.name for module in pkgutil.walk_packages(kc.__path__, "keras_capsules.")]
WITH_TESTS_OF_THEIR_OWN = {"contributing.md", "migrating.md"}
# What each page's examples must have made, given their variables.
OUTCOMES = {
    "README.md": lambda x: x.model.history.history["accuracy"][-1] > 0.6,
    "answering.md": lambda x: (
        [row["label"] for row in x.run.predict_rows("new.csv")] == ["accounts", "billing"]
    ),
    "comparing.md": lambda x: x.result.scores["capsules"].shape == (3, 1) and not x.result.failures,
    "deep-networks.md": lambda x: (
        sum(name.endswith("_length") for name in x.model.history.history) == 3
    ),
    "guide.md": lambda x: (
        x.result["label"].numpy().astype(str).tolist()
        == list(x.run.predict(x.data.test.inputs[:2])["label"])
    ),
    "other-tasks.md": lambda x: (
        (x.tags.shape, x.apart.shape) == ((None, None, 9), x.parts.shape)
        and x.found == ["music", "table"]
    ),
    "own-models.md": lambda x: x.run.metrics["test_mae"] < 0.4,
    "pretrained.md": lambda x: x.model.output_shape == (None, 5),
    "reading-data.md": lambda x: kc.data.load(x.frame).class_names == ["bad", "good"],
    "recordings.md": lambda x: (
        x.answer["label"].tolist() == ["worn"] and x.version.is_dir() and not x.result.failures
    ),
    "reports.md": lambda x: (
        (x.shares.shape, x.totals[0].argmax()) == ((1, 28, 28), 4)
        and Path("highlights.png").exists()
    ),
    "serving.md": lambda x: x.serve(tokens=[[5, 17]] * 3)["rating"].shape == (3, 1),
    "signals.md": lambda x: list(x.run.predict(x.signals[:2])["label"]) == ["slow", "fast"],
    "tuning.md": lambda x: x.tuner.oracle.get_best_trials()[0].status == "COMPLETED",
    "writing-a-routing.md": lambda x: isinstance(
        x.classifier.get_layer("class_capsules"), x.ByAgreement
    ),
}


def public_names():
    for name in set(kc.__all__) - {"__version__"}:
        members = getattr(getattr(kc, name), "__all__", None)
        yield from [f"{name}.{member}" for member in members] if members else [name]


def has_examples(module):
    return ">>>" in (ROOT / f"{module.replace('.', '/')}.py").read_text("utf-8")


@pytest.mark.parametrize(
    "module", [x for x in MODULES if not ROOT.joinpath(*x.split(".")).is_dir() and has_examples(x)]
)
@pytest.mark.usefixtures("in_a_clone")
def test_docstring_examples(module):
    names = {"kc": kc, "keras": keras, "np": np}
    found = importlib.import_module(module)
    # A constant's docstring is in the source alone.
    of_constants = re.findall(
        r'^[A-Z_]+ = .*\n"""([^"](?s:.*?))"""', inspect.getsource(found), re.M
    )
    found.__test__ = {str(at): text for at, text in enumerate(of_constants)}
    result = doctest.testmod(found, globs=names)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize(
    "page",
    sorted(x for x in PAGES if python_blocks(x) and x.name not in WITH_TESTS_OF_THEIR_OWN),
    ids=lambda page: page.name,
)
@pytest.mark.usefixtures("in_a_clone")
def test_page_examples(page):
    names = {}
    for example in python_blocks(page):
        exec(example, names)
    assert OUTCOMES[page.name](SimpleNamespace(**names))


@pytest.mark.usefixtures("in_a_clone")
def test_the_readmes_commands_work_as_typed():
    readme = (ROOT / "README.md").read_text("utf-8")
    printed = {}
    for line in re.findall(r"\.venv/bin/keras-capsules (.*)", readme):
        arguments = shlex.split(line, comments=True)
        if arguments[0] == "compare":  # In full it would take several minutes.
            arguments += ["--epochs", "1", "--seeds", "1"]
        [(status, output, errors)] = together((["-m", "keras_capsules_cli", *arguments], {}))
        assert status == 0, errors
        printed[arguments[0]] = output
    assert kc.load_run("runs/sample").metrics["test_accuracy"] > 0.84
    assert printed["compare"].count("too few seeds") == 3
    assert "HUM" in printed["predict"]
    assert "<h1" in Path("report.html").read_text("utf-8")
    assert Path("saved_models/clothes/1/saved_model.pb").exists()


def run_tutorial(name):
    """Returns its variables, once it has saved the pictures that its page shows."""
    script = DOCS / "tutorials" / f"{name}.py"
    names = SimpleNamespace(**runpy.run_path(str(script)))
    pictures = {file.name for file in names.out.glob("*.png")}
    assert pictures
    assert pictures <= {file.name for file in script.parent.glob("*.png")}
    assert {cell.cell_type for cell in jupytext.read(script).cells} == {"markdown", "code"}
    return names


@pytest.mark.usefixtures("in_a_clone")
def test_the_first_tutorial_routes_towards_the_right_class():
    x = run_tutorial("first_network")
    assert x.run.metrics["test_accuracy"] > 0.83
    assert list(x.shares.mean(axis=(1, 2))[:, x.labels].argmax(axis=1)) == [0, 1, 2]


@pytest.mark.usefixtures("in_a_clone")
def test_the_tutorial_on_comparing_finds_that_the_split_matters_more_than_the_model():
    x = run_tutorial("comparing")
    assert x.ridge["by row"] > x.ridge["by person"] + 0.1
    assert min(x.result.means.values()) > 0.55
    assert str(x.result).count("is not shown to differ") == 3
    assert "Accuracy on each group" in (x.out / "study.html").read_text("utf-8")


@pytest.mark.usefixtures("in_a_clone")
def test_the_tutorial_on_routing_finds_that_its_routing_learns_and_trails_ours():
    means = {name: np.mean(x) for name, x in run_tutorial("own_routing").accuracies.items()}
    assert 70 < means["cosine"] < means["consistency"]


@pytest.mark.usefixtures("in_a_clone")
def test_the_text_tutorial_learns_and_answers_a_request_as_its_model_does():
    x = SimpleNamespace(**runpy.run_path(str(DOCS / "tutorials" / "text_model.py")))
    assert [trial.status for trial in x.tuner.oracle.trials.values()] == ["COMPLETED"] * 3
    assert x.model.history.history["val_accuracy"][-1] > 0.8
    assert x.data.class_names[np.argmax(x.reply["scores"])] == "scipy.linalg"
    texts = np.array(x.request["inputs"]["text"], object)
    assert_close(x.reply["scores"], x.model.predict(texts, verbose=0), 1e-4)


@pytest.mark.usefixtures("in_a_clone")
def test_the_tutorial_on_your_own_model_answers_a_request_as_its_run_does():
    x = run_tutorial("own_model")
    assert x.run.metrics["test_garment_accuracy"] > 0.7
    assert x.run.metrics["test_degrees_mae"] < 10  # Answering 0 would be out by 22.5.
    assert_close(x.reply["degrees"], x.answers["degrees"][:1], 1e-3)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.quick
def test_the_links_that_building_the_site_does_not_check():
    for page in [*OUTSIDE_THE_SITE, *DOCS.glob("tutorials/*.py")]:
        links = re.findall(
            r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")
        )
        for file, anchor in links:
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)
    for page in DOCS.rglob("*.md"):
        for picture in re.findall(r"\]\((\S+\.png)\)", page.read_text(encoding="utf-8")):
            assert (page.parent / picture).exists(), (page.name, picture)


def test_the_tables_of_results_show_the_raw_figures():
    subprocess.run([sys.executable, ROOT / "recipes" / "tables.py", "--check"], check=True)


@pytest.mark.quick
def test_every_public_name_is_in_the_reference_with_an_example():
    reference = "\n".join(page.read_text("utf-8") for page in DOCS.glob("api/*.md"))
    listed = re.findall(r"^::: keras_capsules\.(\S+)", reference, re.M)
    assert sorted(listed) == sorted(public_names())
    for name in set(listed) - {"data.SUFFIXES"}:  # A constant has no docstring once imported.
        assert ">>>" in pkgutil.resolve_name(f"keras_capsules:{name}").__doc__, name
