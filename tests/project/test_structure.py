import ast
import graphlib
import importlib.util
import re
import sys

import pytest

import keras_capsules as kc
from processes import python
from support import ROOT

pytestmark = pytest.mark.quick

PACKAGE = ROOT / "keras_capsules"
# In each package, a part may import those before it.
ORDERS = {
    "keras_capsules": [
        *("ops", "regularizers", "layers", "losses", "models", "callbacks", "datasets", "data"),
        *("training", "classification", "tasks", "run", "tuning", "comparing"),
        *("serving", "reports"),
    ],
    "keras_capsules.comparing": [
        *("statistics", "scoring", "entries", "folder", "results", "summary", "comparison"),
        *("splitters", "folds", "fitting", "checking", "workers", "progress", "plan"),
        "compare",
    ],
    "keras_capsules.data": [
        *("schema", "frames", "options", "signals", "texts", "labels", "batching", "inputs"),
        *(
            "cells",
            "writers",
            "words",
            "images",
            "grids",
            "examples",
            "channels",
            "seen",
            "windows",
        ),
        *("summary", "loaded"),
        *("splitting", "walking", "split_names", "tables", "readers", "sources", "loading"),
    ],
    "keras_capsules.data.tables": [
        *("names", "forms", "table", "signal_cells", "label_cells", "number_cells"),
        *("string_cells", "input_cells", "times", "finding", "doubts", "columns", "series"),
        "examples",
    ],
    "keras_capsules.data.readers": [
        *("records", "line_lists", "header", "quotes", "delimited", "spreadsheets", "parquet"),
        *("ts", "arff", "memory", "tf_data", "array_files", "sound", "formats", "recorded_arrays"),
        *("recordings", "recording_sets", "class_folders", "folders", "unlabelled"),
    ],
    "keras_capsules_cli": ["flags", "process", "inputs", "printing", "predictions", "commands"],
}
# These know of fewer parts than the order would allow.
ONLY = {"datasets": set(), "data": {"datasets"}}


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


@pytest.mark.parametrize("package", ORDERS)
def test_imports_run_one_way(package):
    folder, order = ROOT.joinpath(*package.split(".")), ORDERS[package]
    for file in set(folder.rglob("*.py")) - {folder / "__init__.py", folder / "__main__.py"}:
        part = file.relative_to(folder).parts[0].removesuffix(".py")
        imported = {x for x in imported_parts(file, package) if x[0] != "_"} - {part}
        before = set() if part[0] == "_" else set(order[: order.index(part)])
        assert imported <= (ONLY.get(part, before) if folder == PACKAGE else before), file


def test_no_two_modules_import_each_other_even_through_others():
    modules = {".".join(f.relative_to(ROOT).with_suffix("").parts): f for _, f in files_by_part()}
    graph = {
        module: {x for name in imported_names(file) for x in (name, name.rpartition(".")[0])}
        for module, file in modules.items()
    }
    graphlib.TopologicalSorter(graph).prepare()


def test_the_core_knows_nothing_of_classes():
    knowing = r"class_names|thresholds|multi_label|calibrat|\blabels?\b|Classifier|head_epochs"
    allowed = {"migrations.py", "classifier.py", "export.py"}  # Old formats, and the way in.
    for part, file in files_by_part():
        if part in ("training", "serving") and file.name not in allowed:
            assert not re.search(knowing, code_of(file)), file


def code_of(file):
    """Without the messages, which may speak of a user's labels."""
    tree = ast.parse(file.read_text("utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            node.values = [part for part in node.values if not isinstance(part, ast.Constant)]
    return ast.unparse(tree)


@pytest.mark.parametrize(
    ("what", "owners"),
    [
        (r"pyarrow\.csv|csv\.reader", {"delimited.py"}),
        (r"chardet", {"texts.py"}),
        (r"isinstance\([^)]*ImageFiles", {"files.py", "memory.py", "image.py"}),
        (r"2(\.0)? \*\* \(?bits", {"depth.py"}),
        (r"FORMATS\[file", {"formats.py"}),
    ],
)
def test_each_way_of_reading_has_one_home(what, owners):
    found = {file.name for _, file in files_by_part() if re.search(what, code_of(file))}
    assert found == owners


def test_the_rules_for_tables_know_no_format():
    for file in (PACKAGE / "data" / "tables").glob("*.py"):
        assert not re.search(r"\.(csv|tsv|jsonl?|xlsx|parquet)\b", code_of(file)), file


def test_the_layers_package_holds_only_what_it_shows():
    registered = [
        node.name
        for file in (PACKAGE / "layers").glob("*.py")
        for node in ast.parse(file.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
        and "register" in str([*map(ast.dump, node.decorator_list)])
    ]
    assert set(registered) == set(kc.layers.__all__) - {"Routing"}


def test_the_table_of_options_imports_no_keras():
    found = set(imported_names(ROOT / "keras_capsules_options" / "__init__.py"))
    assert {name.partition(".")[0] for name in found} <= sys.stdlib_module_names


def test_distribution_lies_beneath_the_rest_of_training():
    for file in (PACKAGE / "training" / "distribute").glob("*.py"):
        assert not re.search(r"keras_capsules\.training(?!\.distribute)", file.read_text()), file


def test_above_the_data_only_classification_asks_what_kind_it_is():
    asking = r"""[=!]= "(image|signal|text)"|\b(if|not|and|or) [\w.]*multi_label|labels\.ndim"""
    for part, file in files_by_part():
        # A routing may answer the question that `check_as_class_layer` puts to it.
        is_exempt = file.name in ("self_routing.py", "migrations.py")
        if part not in ("data", "datasets", "classification") and not is_exempt:
            assert not re.search(asking, file.read_text(encoding="utf-8")), file


def test_scripts_use_public_names_only():
    for folder in ("keras_capsules_cli", "recipes", "tuning", "benchmarks", "docs/tutorials"):
        for file in (ROOT / folder).rglob("*.py"):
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
