"""`python -m benchmarks device`."""

import keras
import pytest

import keras_capsules as kc
from benchmarks import checks, device

FLOAT32 = [device.Setting("float32", False)]


def test_every_public_layer_is_checked():
    checked = {type(case.make()).__name__ for case in checks.CASES.values()}
    assert checked | {"Routing", "Tokenizer"} == set(kc.layers.__all__)  # Strings stay on the CPU.


@pytest.mark.skipif(keras.config.backend() == "jax", reason="it compiles each op")
@pytest.mark.parametrize("name", checks.CASES)
def test_each_case_passes_in_float32(name):
    assert "FAILED" not in device.checked([name], FLOAT32, False)[name]["float32"]


def test_the_quick_form_prints_a_report(capsys):
    device.main(["--quick"])
    report = capsys.readouterr().out
    assert f"Keras {keras.__version__}" in report
    assert "| summed windows " in report
    assert " ms (1.0×)" in report
    assert "\n0 of " in report


class TooLong(kc.layers.Squash):
    def call(self, inputs):
        return 1.01 * super().call(inputs)


class WrongGradient(kc.layers.Squash):
    def call(self, inputs):
        return super().call(inputs) + (inputs - keras.ops.stop_gradient(inputs)) / 100


class Unsupported(kc.layers.Squash):
    def call(self, inputs):
        raise NotImplementedError


@pytest.mark.parametrize("faulty", [TooLong, WrongGradient, Unsupported])
def test_a_fault_is_reported_and_sets_the_exit_status(faulty, monkeypatch, capsys):
    monkeypatch.setitem(checks.CASES, "squash", checks.CASES["squash"]._replace(make=faulty))
    monkeypatch.setattr(device, "_QUICK_CASES", ("squash", "length"))
    monkeypatch.setattr(device, "COMPARISONS", [])
    with pytest.raises(SystemExit, match="1"):
        device.main(["--quick"])
    rows = {line.split()[1]: line for line in capsys.readouterr().out.splitlines() if "| " in line}
    assert "FAILED" in rows["squash"]
    assert "FAILED" not in rows["length"]
