"""What is compared. Each suite returns a table."""

import importlib.util
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import keras
import numpy as np

import keras_capsules as kc
from benchmarks import measuring
from benchmarks.baseline import (
    PlainConvCapsule,
    PlainKMeans,
    PlainRouting,
    UsersRouting,
    plain_capsnet,
)
from benchmarks.timing import Table, median_milliseconds

Factories = dict[str, Callable[..., keras.Layer]]


class Options(NamedTuple):
    peers: Factories
    rounds: int
    training_only: bool
    torch_peers: dict[str, Callable[..., Any]]
    authors: Any
    # How the names of the rows to time begin.
    only: tuple[str, ...] = ("",)


ROUTINGS: Factories = {
    "dynamic": kc.layers.DynamicRouting,
    "consistency by length": kc.layers.ConsistencyRouting,
    "consistency by component": partial(kc.layers.ConsistencyRouting, logits="component"),
    "hyperplane": partial(kc.layers.HyperplaneRouting, share_weights=False),
}
# Marks the row of a layer with `coupling_gradient=False`.
CONSTANT = ", constant coupling"
# Each routing, and the layer of its authors' network: (batch, inputs, width, outputs, options).
_PUBLISHED: dict[str, tuple[Any, tuple[int, int, int, int, dict[str, bool]]]] = {
    "attention": (kc.layers.AttentionRouting, (16, 16, 8, 10, {})),
    "em": (kc.layers.EMRouting, (64, 400, 16, 5, {"matrix_pose": True})),
    "inverted": (kc.layers.InvertedAttentionRouting, (128, 800, 16, 10, {"matrix_pose": True})),
    "self": (kc.layers.SelfRouting, (128, 288, 16, 32, {})),
}
# (height, width, types, capsule_dim)
_GRID = (16, 16, 8, 8)
# (side, channels, capsule types of width 8, kernel, stride)
_CONVOLUTIONS = [
    (20, 256, 32, 9, 2),
    (20, 48, 6, 9, 2),
    (20, 16, 4, 9, 2),
    (56, 64, 8, 9, 2),
    (14, 128, 16, 5, 1),
    (14, 256, 32, 3, 1),
    (7, 128, 8, 3, 2),
]


def routing(options: Options) -> Table:
    """Routing alone, 1,152×8 to 10×16, batch 128."""
    ours = {**ROUTINGS, "em": kc.layers.EMRouting, "a user's": UsersRouting}
    layers = _both_ways({"baseline": PlainRouting}) | options.peers | _both_ways(ours)
    return _compare({name: _alone(f(10, 16), 1152, 8) for name, f in layers.items()}, 128, options)


def published(options: Options) -> Table:
    """A training step of four more routings, beside their authors' layers."""
    table = {}
    for name, (ours, papers_size) in _PUBLISHED.items():
        for batch, inputs, width, outputs, own in ((128, 1152, 8, 10, {}), papers_size):
            layers = {"ours": ours(outputs, 16, **own)}
            if options.authors:
                layers["authors'"] = getattr(options.authors, name)(inputs, width, outputs, **own)
            jobs = {
                whose: measuring.training_step(_alone(layer, inputs, width), batch)
                if isinstance(layer, keras.Layer)
                else measuring.torch_step(layer, (batch, inputs, width))
                for whose, layer in layers.items()
            }
            times = median_milliseconds(jobs, options.rounds)
            cells = {whose: f"{time:,.2f} ms" for whose, time in times.items()}
            if options.authors:
                cells["times as fast"] = "{:.1f}×".format(times["authors'"] / times["ours"])
            cells["our memory"] = f"{measuring.peak_megabytes(jobs['ours']):,.0f} MB"
            table[f"{name}, {inputs:,}×{width} to {outputs}×16, batch {batch}"] = cells
    return table


def shared(options: Options) -> Table:
    """Shared-kernel hyperplane routing, 1,600×16 to 20×16, batch 64."""
    layers: Factories = {
        "baseline": partial(PlainRouting, on_hyperplanes=True),
        "hyperplane": partial(kc.layers.HyperplaneRouting, scale_by_count=False),
    }
    models = {name: _alone(f(20, 16), 1600, 16) for name, f in _both_ways(layers).items()}
    return _compare(models, 64, options)


def kmeans(options: Options) -> Table:
    """K-means routing after an RNN, 200×256 to 10×16, batch 256."""
    layers = {"baseline": PlainKMeans, **options.peers}
    layers |= _both_ways({"k-means": kc.layers.KMeansRouting})
    return _compare({name: _alone(f(10, 16), 200, 256) for name, f in layers.items()}, 256, options)


def network(options: Options) -> Table:
    """The papers' network, batch 128."""
    others = _both_ways({"baseline": PlainRouting}) | options.peers
    models = {name: plain_capsnet(make(10, 16)) for name, make in others.items()}
    if importlib.util.find_spec("torch"):
        from benchmarks.torch_network import new_network

        peers: Factories = {
            "PyTorch": partial(new_network, compiled=False),
            "PyTorch, compiled": partial(new_network, compiled=True),
        }
        models |= {name: make() for name, make in _both_ways(peers).items()}
    for name, make in _both_ways(ROUTINGS).items():
        models[name] = kc.models.capsnet((28, 28, 1), 10, routing=make(10, 16))
    return _compare(models, 128, options, exported=True)


def builders(options: Options) -> Table:
    """A training step of the builders' models, with the coupling's gradient and without."""
    words, rng = [f"w{index}" for index in range(5_000)], np.random.default_rng(0)
    images = rng.uniform(0, 255, (64, 28, 28, 1)), np.arange(64) % 10
    texts = keras.ops.convert_to_tensor([" ".join(rng.choice(words, 20)) for _ in range(64)])
    crops = rng.uniform(0, 255, (8, 96, 96, 1)), rng.integers(0, 2, (8, 96, 96))
    cases = {
        "compact_capsnet": (((28, 28, 1), 10), images),
        "deep_capsnet": (((28, 28, 1), 10), images),
        "hcapsnet": ((words, 10), (texts, images[1])),
        "segmentation_capsnet": (((None, None, 1), 2), crops),
    }
    table = {}
    for name, (arguments, batch) in cases.items():
        jobs = {}
        for column, gradient in {"full": True, "constant": False}.items():
            model = getattr(kc.models, name)(*arguments, coupling_gradient=gradient)
            model.compile("adam", kc.losses.SparseMarginLoss(), jit_compile=False)
            jobs[column] = measuring.model_step(
                model, tuple(map(keras.ops.convert_to_tensor, batch))
            )
        times = median_milliseconds(jobs, options.rounds * 3)
        table[name] = {column: f"{time:,.1f} ms" for column, time in times.items()}
        table[name]["times as fast"] = f"{times['full'] / times['constant']:.2f}×"
    return table


def scaling(options: Options) -> Table:
    """A training step's time and memory at ten times a size, over those at 576×8 to 10×16, 32."""
    sizes = {
        "start": (576, 10, 32),
        "10× inputs": (5760, 10, 32),
        "10× classes": (576, 100, 32),
        "10× batch": (576, 10, 320),
    }
    table = {}
    more: Factories = {
        "hyperplane, shared": partial(kc.layers.HyperplaneRouting, scale_by_count=False)
    }
    for name, make in {**ROUTINGS, **more}.items():
        jobs = {
            column: measuring.training_step(_alone(make(classes, 16), inputs, 8), batch)
            for column, (inputs, classes, batch) in sizes.items()
        }
        times = median_milliseconds(jobs, options.rounds)
        peaks = {column: measuring.peak_megabytes(job) for column, job in jobs.items()}
        time, peak = times.pop("start"), peaks.pop("start")
        table[name] = {"start": f"{time:.1f} ms, {peak:.0f} MB"}
        table[name] |= {c: f"{times[c] / time:.1f}×, {peaks[c] / peak:.1f}×" for c in times}
    return table


def convolution(options: Options) -> Table:
    """PrimaryCapsule2D in milliseconds: direct / transform / auto."""
    columns = {
        "train 4": (measuring.training_step, 4),
        "train 64": (measuring.training_step, 64),
        "predict 1": (measuring.prediction, 1),
        "predict 64": (measuring.prediction, 64),
    }
    table: Table = {}
    for side, channels, types, kernel, stride in _CONVOLUTIONS:
        layer = partial(kc.layers.PrimaryCapsule2D, types, 8, kernel, strides=stride)
        models = {
            algorithm: _alone(layer(algorithm=algorithm), side, side, channels)
            for algorithm in ("direct", "transform", "auto")
        }
        name = f"{side}×{side}×{channels} to {8 * types}, kernel {kernel}, stride {stride}"
        table[name] = {}
        for column, (make_job, batch) in columns.items():
            jobs = {algorithm: make_job(model, batch) for algorithm, model in models.items()}
            times = median_milliseconds(jobs, options.rounds)
            table[name][column] = " / ".join(f"{time:.1f}" for time in times.values())
    return table


def grids(options: Options) -> Table:
    """A training step of convolutional capsules: (32, 16, 16, 8, 8) to 8×16, 3×3 windows."""
    ordinary = keras.layers.Conv2D(8 * 16, 3, padding="same", use_bias=False)
    models = {
        "ordinary convolution": _alone(ordinary, 16, 16, 8 * 8),
        **{name: _alone(make(), *_GRID) for name, make in _convolutional_capsules().items()},
    }
    jobs = {name: measuring.training_step(model, 32) for name, model in models.items()}
    for name, make in options.torch_peers.items():
        jobs[name] = measuring.torch_step(make(8, 8, 8, 16, kernel_size=3), (32, 8 * 8, 16, 16))
    times = median_milliseconds(jobs, options.rounds)
    return {
        name: {
            "step": f"{time:,.1f} ms",
            "as fast as the textbook": f"{times['textbook'] / time:.1f}×",
            "as fast as the full gradient": _gain(times, name),
            "in convolutions": f"{time / times['ordinary convolution']:.1f}",
            # TensorFlow's allocator does not see PyTorch's memory.
            "memory": f"{measuring.peak_megabytes(jobs[name]):,.0f} MB" if name in models else "",
        }
        for name, time in times.items()
    }


def _convolutional_capsules() -> Factories:
    ours = partial(kc.layers.ConvCapsule2D, 8, 16, 3)
    usual: Factories = {
        "textbook": partial(PlainConvCapsule, 8, 16),
        "routed": partial(ours, window="routed"),
        "summed": ours,
        "summed, consistency": partial(ours, routing="consistency"),
    }
    return _both_ways(usual) | {
        "routed, a user's": partial(ours, window="routed", routing=UsersRouting(8, 16)),
        "summed, a user's": partial(ours, routing=UsersRouting(8, 16)),
        "summed, 1 pass": partial(ours, routing=kc.layers.DynamicRouting(8, 16, iterations=1)),
    }


def profile(options: Options) -> Table:
    """The ops that take most of a training step, at batch 128, or 32 for a grid."""
    models = {name: _alone(make(10, 16), 1152, 8) for name, make in ROUTINGS.items()}
    models["the papers' network"] = kc.models.capsnet((28, 28, 1), 10, routing="dynamic")
    jobs = {name: measuring.training_step(model, 128) for name, model in models.items()}
    for window in ("summed", "routed"):
        layer = kc.layers.ConvCapsule2D(8, 16, 3, window=window)
        jobs[f"{window} windows"] = measuring.training_step(_alone(layer, *_GRID), 32)
    table = {}
    for name, job in jobs.items():
        times = measuring.time_by_op(job)
        shares = (f"{op} {time / times.total():.0%}" for op, time in times.most_common(6))
        table[name] = {"share of op time": ", ".join(shares)}
    return table


SUITES = {
    suite.__name__: suite
    for suite in (
        routing,
        published,
        shared,
        kmeans,
        network,
        builders,
        scaling,
        convolution,
        grids,
        profile,
    )
}


def _both_ways(factories: Factories) -> Factories:
    """Each layer, and after it the same without the gradient of its coupling."""
    found: Factories = {}
    for name, make in factories.items():
        found |= {name: make, name + CONSTANT: partial(make, coupling_gradient=False)}
    return found


def _gain(times: dict[str, float], name: str) -> str:
    full = name.removesuffix(CONSTANT)
    return f"{times[full] / times[name]:.2f}×" if full != name and full in times else ""


def _alone(layer: keras.Layer, *shape: int) -> keras.Model:
    inputs = keras.Input(shape)
    return keras.Model(inputs, layer(inputs))


def _compare(
    models: dict[str, Any], batch_size: int, options: Options, exported: bool = False
) -> Table:
    """Each time is followed by how many times as fast as the first row it is."""
    models = {name: model for name, model in models.items() if name.startswith(options.only)}
    columns = {
        "training step": ("training_step", batch_size),
        "predict 1": ("prediction", 1),
        "predict 128": ("prediction", 128),
    }
    if exported:
        columns["export, predict 1"] = ("exported_prediction", 1)
    if options.training_only:
        columns = {"training step": columns["training step"]}
    table: Table = {name: {} for name in models}
    for column, (job, batch) in columns.items():
        trains = job == "training_step"
        # The gradient makes no difference to a prediction.
        timed = [name for name in models if trains or not name.endswith(CONSTANT)]
        makers = {name: getattr(_jobs_for(models[name]), job, None) for name in timed}
        jobs = {name: make(models[name], batch) for name, make in makers.items() if make}
        # Single requests are quick and noisy, so they get more turns.
        times = median_milliseconds(jobs, options.rounds * (5 if batch == 1 else 1))
        for name, time in times.items():
            table[name][column] = f"{time:,.1f} ms ({next(iter(times.values())) / time:.2f}×)"
            if trains:
                table[name]["as fast as the full gradient"] = _gain(times, name)
            # TensorFlow's allocator does not see PyTorch's memory.
            if trains and isinstance(models[name], keras.Model):
                table[name]["its peak memory"] = f"{measuring.peak_megabytes(jobs[name]):,.0f} MB"
    return table


def _jobs_for(model: Any) -> ModuleType:
    is_keras = isinstance(model, keras.Model)
    return measuring if is_keras else importlib.import_module("benchmarks.torch_network")
