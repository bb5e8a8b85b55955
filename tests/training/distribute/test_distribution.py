import json
import socket

import keras
import numpy as np
import pytest
import replicas
import tensorflow as tf

import keras_capsules as kc
from processes import together
from support import assert_close, free_ports, stripe_data, stripes, tiny_image_model


def tf_config(ports, index):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    return json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})


def in_a_cluster(*commands):
    ports = free_ports(len(commands))
    return together(
        *((line, {"TF_CONFIG": tf_config(ports, i)}) for i, line in enumerate(commands))
    )


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    out = tmp_path_factory.mktemp("one")
    return {name: train(out / name) for name, train in replicas.CASES.items()}


def check_against_one_device(result, out, on_one_device):
    status, printed, errors = result
    assert status == 0, errors
    found = json.loads(printed)
    assert found["replicas"] == 2
    for name, (run, before, after) in on_one_device.items():
        assert np.abs(after - before).max() > 0.01
        assert_close(np.load(out / f"{name}.npy"), after, 1e-4)
        # 17 examples in batches of 8 end in a batch of one.
        for measure in run.metrics:
            assert found[name][measure] == pytest.approx(run.metrics[measure], abs=1e-5)
    return found


def test_two_devices_match_one(tmp_path, on_one_device):
    [result] = together(([replicas.__file__, "mirrored", tmp_path], {}))
    check_against_one_device(result, tmp_path, on_one_device)
    run = kc.load_run(tmp_path / "runs" / "default")
    assert run.history[1]["loss"] < run.history[0]["loss"]
    assert not run.model.get_layer("conv1_norm").synchronized
    assert len(kc.train(stripe_data(), run.path, epochs=3, resume=True).history) == 3


def test_two_workers_match_one_device_and_only_the_chief_writes(tmp_path, on_one_device):
    folders = [tmp_path / "chief", tmp_path / "worker"]
    for folder in folders:
        folder.mkdir()
    results = in_a_cluster(*([replicas.__file__, "multi-worker", folder] for folder in folders))
    for result, folder in zip(results, folders, strict=True):
        found = check_against_one_device(result, folder, on_one_device)
    assert (folders[0] / "runs" / "text" / "model.keras").exists()
    assert not (folders[1] / "runs").exists()
    assert not found["stock_fit_works"], "Keras is mended: remove `without_first_batch`."


def train_command(tmp_path, *flags):
    np.savez(tmp_path / "stripes.npz", x_train=stripes(40)[0], y_train=stripes(40)[1])
    source, out = tmp_path / "stripes.npz", tmp_path / "run"
    return ["-m", "keras_capsules_cli", "train", source, "--out", out, "--strategy", *flags]


def test_workers_with_different_settings_all_stop(tmp_path):
    commands = (train_command(tmp_path, "multi-worker", "--epochs", n) for n in (1, 2))
    for status, _, errors in in_a_cluster(*commands):
        assert status == 2, errors
        assert "The workers differ in their epochs" in errors


@pytest.mark.quick
@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "is not set"),
        ("{'cluster': {}}", "is not JSON"),
        ("[]", "must hold a cluster"),
        ('{"cluster": {"worker": ["127.0.0.1:1"]}}', "must hold a cluster"),
        (tf_config([1], 0).replace("worker", "ps"), "only a chief and workers"),
        (tf_config(["port"], 0), "HOST:PORT"),
        (tf_config([70000], 0), "HOST:PORT"),
        (tf_config([1, 1], 0), "each address once"),
        (tf_config([1, 2], 2), "does not list"),
        (tf_config([1, 2], "0"), "does not list"),
    ],
)
def test_a_malformed_tf_config_is_refused_at_once(config, cause, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(kc.InputError, match=cause):
        kc.make_strategy("multi-worker")


@pytest.mark.parametrize("index", [0, 1])
def test_an_absent_chief_or_worker_is_named(index, monkeypatch):
    ports = free_ports(2)
    monkeypatch.setenv("TF_CONFIG", tf_config(ports, index))
    monkeypatch.setenv("KERAS_CAPSULES_WAIT_SECONDS", "0")
    with pytest.raises(TimeoutError, match=f"127.0.0.1:{ports[1 - index]} within 0 s"):
        kc.make_strategy("multi-worker")


def test_a_port_in_use_is_named(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("TF_CONFIG", tf_config([taken.getsockname()[1]], 0))
        with pytest.raises(OSError, match="cannot listen"):
            kc.make_strategy("multi-worker")


@pytest.mark.filterwarnings("ignore:TensorFlow sees one device")
def test_a_model_built_outside_the_scope_is_refused(tmp_path):
    with pytest.raises(kc.InputError, match="scope"):
        kc.train(stripe_data(), tmp_path, model=tiny_image_model(), strategy="mirrored")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_trains_and_serves_float32(precision, tmp_path):
    run = kc.train(
        stripe_data(), tmp_path / "run", precision=precision, reconstruction=True, epochs=5
    )
    assert keras.config.dtype_policy().name == "float32"
    assert run.model.get_layer("class_capsules").dtype_policy.name == precision
    assert run.metrics["test_accuracy"] > 0.9
    signatures = tf.saved_model.load(str(kc.export(run, tmp_path / "export"))).signatures
    served = signatures["capsules"](image=stripes(3)[0].astype("float32"))
    assert served["scores"].dtype == served["capsules"].dtype == tf.float32
    assert_close(served["scores"], run.model(stripes(3)[0]), 0.02)
