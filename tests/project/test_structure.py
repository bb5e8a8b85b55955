import ast
import importlib.util
import re

import pytest

from processes import python
from support import ROOT

# A part may import those before it.
ORDER = [
    *("ops", "regularizers", "layers", "losses", "callbacks", "models", "data"),
    *("settings", "modalities", "runs", "training", "tasks", "api", "tuning"),
]
ALLOWED = {part: ORDER[:position] for position, part in enumerate(ORDER)}
ALLOWED |= {"data": [], "serving": ALLOWED["tuning"], "reports": ALLOWED["tuning"]}
PACKAGE = ROOT / "keras_capsules"


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            assert not name.startswith("keras.src"), file
            if name.startswith("keras_capsules."):
                yield name.split(".")[1]


def files_by_part():
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        yield file.relative_to(PACKAGE).parts[0].removesuffix(".py"), file


def test_imports_run_one_way():
    for part, file in files_by_part():
        allowed = [] if part.startswith("_") else [*ALLOWED[part], part]
        assert {p for p in imported_parts(file) if p[0] != "_"} <= set(allowed), file


def test_distribution_lies_beneath_the_rest_of_training():
    for file in (PACKAGE / "training" / "distribute").glob("*.py"):
        assert not re.search(r"keras_capsules\.training(?!\.distribute)", file.read_text()), file


def test_above_the_data_only_modalities_and_tasks_ask_what_kind_it_is():
    asking = r"""[=!]= "(image|signal|text)"|\b(if|not|and|or) [\w.]*multi_label|labels\.ndim"""
    for part, file in files_by_part():
        if part not in ("data", "modalities", "tasks"):
            assert not re.search(asking, file.read_text(encoding="utf-8")), file


def test_scripts_use_public_names_only():
    for folder in ("keras_capsules_cli", "recipes", "tuning", "benchmarks"):
        for file in (ROOT / folder).glob("*.py"):
            assert not list(imported_parts(file)), file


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
