import ast
import importlib.util

import pytest

from support import ROOT, python

# A part may import those on earlier lines. `data` stands apart from the models.
ORDER = ["ops", "regularizers", "layers", "losses", "models", "data", "training"]
# These stand side by side on all of those.
TOP = ["serving", "tuning", "reports"]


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


def test_imports_run_one_way():
    package = ROOT / "keras_capsules"
    for file in package.rglob("*.py"):
        part = file.relative_to(package).parts[0].removesuffix(".py")
        if not part.startswith("_"):
            below = ORDER if part in TOP else [] if part == "data" else ORDER[: ORDER.index(part)]
            allowed = [*below, part]
            assert {p for p in imported_parts(file) if p[0] != "_"} <= set(allowed), file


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
    assert python(code, KERAS_BACKEND="jax").strip() == "(None, 3)"
