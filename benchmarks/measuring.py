"""The TensorFlow jobs that are timed, their peak memory and their profile."""

import contextlib
import ctypes
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

import keras_capsules as kc
from benchmarks.timing import Job


def training_step(model: keras.Model, batch_size: int) -> Job:
    """A classifier's step under Adam; for a lone layer, its gradients for weights and inputs."""
    is_classifier = len(model.output_shape) == 2
    optimizer, margin = keras.optimizers.Adam(), kc.losses.SparseMarginLoss()
    if is_classifier:
        optimizer.build(model.trainable_variables)

    def step(x: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            if is_classifier:
                loss = margin(tf.range(tf.shape(x)[0]) % 10, model(x, training=True))
            else:
                tape.watch(x)
                loss = tf.reduce_sum(tf.cast(model(x, training=True), tf.float32) ** 2)
        if not is_classifier:
            return tape.gradient(loss, [x, *model.trainable_variables])
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return [loss, *(variable.value[..., :1] for variable in model.trainable_variables)]

    return _job(tf.function(step, [_spec(model)], autograph=False), model, batch_size)


def model_step(model: keras.Model, batch: Any) -> Job:
    """A compiled model's own training step."""
    step = tf.function(model.train_step, autograph=False)
    return lambda: step(batch)["loss"].numpy()


def torch_step(module: Any, shape: tuple[int, ...]) -> Job:
    """The gradients of a PyTorch layer, for its weights and its inputs."""
    import torch

    x = (torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 0.5).requires_grad_()
    return lambda: torch.autograd.grad(module(x).square().sum(), [x, *module.parameters()])


def prediction(model: keras.Model, batch_size: int) -> Job:
    predict = tf.function(lambda x: model(x, training=False), [_spec(model)], autograph=False)
    return _job(predict, model, batch_size)


def exported_prediction(model: keras.Model, batch_size: int) -> Job:
    with tempfile.TemporaryDirectory() as folder:
        loaded = tf.saved_model.load(str(kc.export(model, folder)))
    return _job(lambda x: loaded.signatures["serving_default"](x), model, batch_size)


def _spec(model: keras.Model) -> tf.TensorSpec:
    return tf.TensorSpec(model.input_shape)  # The batch size is unknown.


def _job(function: Callable[[tf.Tensor], Any], model: keras.Model, batch_size: int) -> Job:
    shape = (batch_size, *model.input_shape[1:])
    values = np.random.default_rng(0).random(shape, "float32")
    x = tf.constant(values * 255 if len(shape) == 4 else values - 0.5)

    def job() -> None:
        function(x)
        tf.test.experimental.sync_devices()

    return job


def peak_megabytes(job: Job) -> float:
    """How far one call of a warm job raises the memory in use. On a CPU this needs Linux."""
    device = "GPU:0" if tf.config.get_visible_devices("GPU") else "CPU:0"
    with contextlib.suppress(ValueError):
        tf.config.experimental.reset_memory_stats(device)
        before = tf.config.experimental.get_memory_info(device)["current"]
        job()
        return (tf.config.experimental.get_memory_info(device)["peak"] - before) / 1e6
    # Without oneDNN the CPU allocator keeps no count, but it does return what it frees.
    if not Path("/proc/self/clear_refs").exists():
        return float("nan")
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = _high_water_mark()
    job()
    return (_high_water_mark() - before) / 1e6


def _high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def time_by_op(job: Job) -> Counter[str]:
    """The picoseconds that one call spends in each type of op, summed over threads."""
    job()
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            job()
        trace = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    times: Counter[str] = Counter()
    for plane in trace.planes:
        for event in (event for line in plane.lines for event in line.events):
            # An op's event is named "scope/name:Type".
            if op := re.fullmatch(r"[^:\s]+:(\w+)", plane.event_metadata[event.metadata_id].name):
                times[op[1].removeprefix("_Mkl").removeprefix("Native")] += event.duration_ps
    return times
