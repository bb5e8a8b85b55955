import ast
import graphlib
import importlib.util
import re
import sys

import pytest

from processes import python
from support import ROOT

pytestmark = pytest.mark.quick

# A part may import those before it.
ORDER = [
    *("ops", "regularizers", "layers", "losses", "callbacks", "models", "data"),
    *("settings", "modalities", "runs", "training", "tasks", "api", "tuning"),
]
ALLOWED = {part: ORDER[:position] for position, part in enumerate(ORDER)}
ALLOWED |= {"data": [], "serving": ALLOWED["tuning"], "reports": ALLOWED["tuning"]}
PACKAGE = ROOT / "keras_capsules"


# The same holds inside `data/` and inside the command line.
DATA_ORDER = [
    *("py_datasets", "batches", "passes"),
    *("schema", "options", "labels", "texts", "signals", "cells", "writers", "vectors"),
    *("vocabulary", "augmentation", "pixels", "pictures", "image_files", "pipelines", "examples"),
    *("seen", "splitting", "summary", "depth", "walking", "split_names", "tables", "readers"),
    *("benchmarks", "sources", "loading", "__init__"),
]
CLI_ORDER = ["flags", "process", "inputs", "printing", "predictions", "commands", "__init__"]


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imported_parts(file, package="keras_capsules"):
    for name in imported_names(file):
        assert not name.startswith("keras.src"), file
        if name.startswith(f"{package}."):
            yield name.removeprefix(f"{package}.").split(".")[0]


def files_by_part():
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        yield file.relative_to(PACKAGE).parts[0].removesuffix(".py"), file


def test_imports_run_one_way():
    for part, file in files_by_part():
        allowed = [] if part.startswith("_") else [*ALLOWED[part], part]
        assert {p for p in imported_parts(file) if p[0] != "_"} <= set(allowed), file


@pytest.mark.parametrize(
    ("package", "order"), [("keras_capsules.data", DATA_ORDER), ("keras_capsules_cli", CLI_ORDER)]
)
def test_imports_run_one_way_in_the_data_and_in_the_command_line(package, order):
    folder = ROOT.joinpath(*package.split("."))
    for file in set(folder.rglob("*.py")) - {folder / "__main__.py"}:
        part = file.relative_to(folder).parts[0].removesuffix(".py")
        assert set(imported_parts(file, package)) <= set(order[: order.index(part) + 1]), file


def test_no_two_modules_import_each_other_even_through_others():
    modules = {".".join(f.relative_to(ROOT).with_suffix("").parts): f for _, f in files_by_part()}
    graph = {
        module: {x for name in imported_names(file) for x in (name, name.rpartition(".")[0])}
        for module, file in modules.items()
    }
    graphlib.TopologicalSorter(graph).prepare()


def test_the_core_knows_nothing_of_classes():
    knowing = r"class_names|thresholds|multi_label|calibrat|\blabels?\b|Classifier"
    allowed = {"record.py", "folder.py", "classifier.py", "export.py"}  # Formats, and the way in.
    for part, file in files_by_part():
        if part in ("runs", "training", "serving") and file.name not in allowed:
            assert not re.search(knowing, file.read_text(encoding="utf-8")), file


def test_the_table_of_options_imports_no_keras():
    found = set(imported_names(ROOT / "keras_capsules_options" / "__init__.py"))
    assert {name.partition(".")[0] for name in found} <= sys.stdlib_module_names


def test_distribution_lies_beneath_the_rest_of_training():
    for file in (PACKAGE / "training" / "distribute").glob("*.py"):
        assert not re.search(r"keras_capsules\.training(?!\.distribute)", file.read_text()), file


def test_above_the_data_only_modalities_and_tasks_ask_what_kind_it_is():
    asking = r"""[=!]= "(image|signal|text)"|\b(if|not|and|or) [\w.]*multi_label|labels\.ndim"""
    for part, file in files_by_part():
        # A routing may answer the question that `check_as_class_layer` puts to it.
        if part not in ("data", "modalities", "tasks") and file.name != "self_routing.py":
            assert not re.search(asking, file.read_text(encoding="utf-8")), file


def test_scripts_use_public_names_only():
    for folder in ("keras_capsules_cli", "recipes", "tuning", "benchmarks", "docs/tutorials"):
        for file in (ROOT / folder).glob("*.py"):
            assert not list(imported_parts(file)), file
            assert not re.search(r"\b(run|kc|data|opened)\._[a-z]", file.read_text("utf-8")), file


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_the_layers_need_no_tensorflow_and_change_no_setting():
    code = """
import os, sys, warnings
sys.modules["tensorflow"] = None
import keras
state = lambda: (dict(os.environ), list(warnings.filters), keras.config.dtype_policy().name)
before = state()
import keras_capsules as kc
assert state() == before
print(kc.models.compact_capsnet((8, 8, 1), 3).output_shape)
"""
    assert python(code, fresh=True, KERAS_BACKEND="jax").strip() == "(None, 3)"
