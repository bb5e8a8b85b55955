"""Which routing should I use? Compares all of them with one routing pass and with pooling.

On Fashion-MNIST they end the narrow version of the papers' network, and on TREC `hcapsnet`.
All train with the defaults of `kc.train`, and a seed gives them the same split and batches.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parent.parent))

from common import harness, results
from common.li_protocol import NARROW

import keras

import keras_capsules as kc
from benchmarks import measuring, timing

ROUTINGS: dict[str, Callable[..., kc.layers.Routing]] = {
    "dynamic": kc.layers.DynamicRouting,
    "consistency": kc.layers.ConsistencyRouting,
    "consistency-component": partial(kc.layers.ConsistencyRouting, logits="component"),
    "hyperplane": kc.layers.HyperplaneRouting,
    "attention": kc.layers.AttentionRouting,
    "em": kc.layers.EMRouting,
    "inverted": kc.layers.InvertedAttentionRouting,
    "self": kc.layers.SelfRouting,
    "one-pass": partial(kc.layers.DynamicRouting, iterations=1),
}
VARIANTS = ("pooled", *ROUTINGS)
EPOCHS = {"fashion-mnist": 4, "trec": 8}
BATCH_SIZE, TIMED_TURNS = 64, 15


def build(variant: str, data: kc.data.Data, vectors: Any) -> keras.Model:
    classes, is_text = len(data.class_names), data.kind == "text"
    make = ROUTINGS["dynamic" if variant == "pooled" else variant]
    routing = make(classes, 16, share_weights=is_text, scale_by_count=is_text)
    if is_text:
        vocabulary = kc.data.build_vocabulary(data.train.inputs, vectors=vectors)
        model = kc.models.hcapsnet(vocabulary, classes, routing=routing, embeddings=vectors)
    else:
        model = kc.models.capsnet(data.train.inputs.shape[1:], classes, routing=routing, **NARROW)
    return kc.models.pooled(model, keep_weights=True) if variant == "pooled" else model


def step_costs(variants: list[str], data: kc.data.Data, vectors: Any) -> dict[str, results.Row]:
    """The time and the memory of a training step. The models take turns, on the same batch."""
    batch, jobs = next(iter(data.train.batches(BATCH_SIZE))), {}
    for variant in variants:
        model = build(variant, data, vectors)
        is_pooled = variant == "pooled"
        loss = "sparse_categorical_crossentropy" if is_pooled else kc.losses.SparseMarginLoss()
        model.compile("adam", loss, jit_compile=False)
        jobs[variant] = measuring.model_step(model, batch)
    times = timing.median_milliseconds(jobs, TIMED_TURNS)
    return {
        variant: {"step_ms": times[variant], "step_mb": measuring.peak_megabytes(job)}
        for variant, job in jobs.items()
    }


def compare(args: argparse.Namespace) -> None:
    name, out = args.benchmark, args.out or Path("runs") / f"{args.benchmark}-routings"
    vectors = kc.data.load_vectors(args.vectors) if args.vectors and name == "trec" else None
    load = partial(kc.data.load, name, data_dir=args.data_dir)
    costs = step_costs(args.models, load(), vectors)
    result = kc.compare(
        lambda seed: load(seed=seed),
        # Resuming cannot see that a function's vectors have changed.
        out if vectors is None else out / Path(args.vectors).stem,
        {variant: partial(build, variant, vectors=vectors) for variant in args.models},
        seeds=args.seeds,
        resume=True,
        epochs=args.epochs or EPOCHS[name],
        batch_size=BATCH_SIZE,
    )
    print(result)
    for variant, seed, run in results.runs_of(result):
        if variant in costs:
            row = results.figures_of(run) | costs[variant]
            row |= results.leads_of(result, variant, "one-pass", "pooled")
            results.record(args.figures, f"{name}-routings", variant, seed, row)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, models=VARIANTS, seeds=3)
    parser.add_argument("benchmark", choices=EPOCHS)
    parser.add_argument("--vectors", help="for trec, a file of pretrained word vectors")
    parser.add_argument("--epochs", type=int, help="default: 4 for images, 8 for text")
    harness.launch(parser, compare)
