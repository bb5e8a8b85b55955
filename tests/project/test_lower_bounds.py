"""Faults of dependencies, which the lower bounds in pyproject.toml keep out."""

import re
import tomllib
from importlib.metadata import requires

import numpy as np
import openpyxl
import pytest
from typer.testing import CliRunner

import keras_capsules as kc
from keras_capsules_cli.commands import app
from processes import together
from support import ROOT, normal


def test_scikit_learn_stratifies_shuffled_groups():
    groups = np.arange(100) // 5
    labels = (groups < 5).astype(int)
    for seed in range(5):
        data = kc.data.load((normal(100, 8), labels, groups), seed=seed)
        assert np.bincount(data.validation.labels).tolist() == [15, 5]


@pytest.mark.parametrize("line", ["train", "train sample", "export run", "predict"])
def test_typer_asks_for_what_is_required(line):
    result = CliRunner().invoke(app, line.split())
    assert (result.exit_code, "Missing" in result.output) == (2, True)


def test_calamine_refuses_a_stray_far_cell(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(file := tmp_path / "far.xlsx")
    [(status, _, errors)] = together((["-m", "keras_capsules_cli", "inspect", file], {}))
    assert status == 2
    assert "stray cell" in errors


@pytest.mark.quick
def test_we_list_nothing_that_uv_would_hold_tensorflow_back_for():
    """uv settles a project's own requirements first, each at its newest release."""

    def names(requirements):
        return {re.match(r"[\w-]+", each)[0].lower() for each in requirements}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    capped = names(each for each in requires("tensorflow") if "<" in each and ";" not in each)
    assert not names(project["dependencies"]) & (capped | {"h5py"})
    assert "h5py" in names(requires("keras"))
