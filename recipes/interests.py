"""Retrieves the next items of Amazon Beauty's users with routed interests, and with three controls.

`--data-dir` holds Beauty.txt, which has a user and their items, in order, on each line. The
protocol is that of Cen et al. 2020: users are split 8:1:1, and from the first 80% of a held-out
history a model ranks all items for the rest. The models differ only in how they sum up a history.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from common import harness, optimizers, results

import keras
import numpy as np
import tensorflow as tf
from keras import ops

import keras_capsules as kc

HISTORY, WIDTH, INTERESTS, RETRIEVED = 20, 64, 4, 20
BATCH_SIZE, NEGATIVES, SHARPNESS = 256, 1024, 10.0
MODELS = ("interests", "mean", "gru", "attention")


def read_histories(folder: Path) -> list[list[int]]:
    lines = (folder / "Beauty.txt").read_text("utf-8-sig").splitlines()
    return [list(map(int, line.split()[1:])) for line in lines if line.strip()]


def last_items(items: list[int]) -> list[int]:
    """Padded with zeros on the right."""
    return (items[-HISTORY:] + [0] * HISTORY)[:HISTORY]


def batches(histories: list[list[int]], seed: int) -> kc.data.Batches:
    """`y` holds the next item in training, and all the later ones, padded, for held-out users."""
    users = [histories[i] for i in np.random.default_rng(0).permutation(len(histories))]
    tenth = len(users) // 10

    def dataset(pairs: list[tuple[list[int], list[int]]]) -> tf.data.Dataset:
        x, y = zip(*((last_items(earlier), later) for earlier, later in pairs), strict=True)
        return tf.data.Dataset.from_tensor_slices(
            (np.array(x, "int32"), keras.utils.pad_sequences(y, padding="post"))
        )

    def held_out(users: list[list[int]]) -> tf.data.Dataset:
        cuts = ((items, int(0.8 * len(items))) for items in users)
        return dataset([(items[:k], sorted(set(items[k:]))) for items, k in cuts]).batch(BATCH_SIZE)

    steps = [(u[:k], [u[k]]) for u in users[2 * tenth :] for k in range(1, len(u))]
    train = dataset(steps).shuffle(len(steps), seed).batch(BATCH_SIZE)
    return kc.data.from_batches(train, held_out(users[:tenth]), held_out(users[tenth : 2 * tenth]))


def summary(name: str) -> keras.Model:
    """From a history's vectors and their mask to one interest, or to several."""
    items, mask = keras.Input((HISTORY, WIDTH)), keras.Input((HISTORY,), dtype="bool")
    if name == "interests":
        found = kc.layers.InterestRouting(INTERESTS, WIDTH, name="routing")(items, mask=mask)
    elif name == "attention":  # ComiRec-SA.
        logits = keras.layers.Dense(INTERESTS)(keras.layers.Dense(4 * WIDTH, "tanh")(items))
        weights = ops.softmax(ops.where(mask[..., None], logits, -1e9), axis=1)
        found = keras.layers.Dense(WIDTH)(ops.einsum("bik,bid->bkd", weights, items))
    elif name == "gru":
        found = keras.layers.GRU(WIDTH)(items, mask=mask)[:, None]
    else:
        mean = keras.layers.GlobalAveragePooling1D()(items, mask=mask)
        found = keras.layers.Dense(WIDTH)(mean)[:, None]
    return keras.Model([items, mask], found)


@keras.saving.register_keras_serializable(package="recipes")
class Retriever(keras.Model):
    """Maps histories of item ids to `interests` and, outside training, to the best `items`."""

    def __init__(self, kind: str, num_items: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kind, self.num_items = kind, num_items
        self.embedding = keras.layers.Embedding(num_items + 1, WIDTH)
        self.embedding.build()
        self.interests = summary(kind)
        self.recall = keras.metrics.Mean(name="recall")
        self.sampling = keras.random.SeedGenerator()
        self.built = True

    def vectors(self, ids: Any) -> Any:
        return ops.normalize(self.embedding(ids))

    def call(self, history: Any, training: bool = False) -> dict[str, Any]:
        interests = ops.normalize(self.interests([self.vectors(history), history > 0]))
        if training:
            return {"interests": interests}
        catalogue = self.vectors(ops.arange(1, self.num_items + 1))
        scores = ops.max(ops.einsum("bkd,nd->bkn", interests, catalogue), axis=1)
        return {"interests": interests, "items": 1 + ops.top_k(scores, RETRIEVED)[1]}

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True
    ) -> Any:
        """A sampled softmax, from the interest that lies nearest the first target."""
        interests = y_pred["interests"]
        cosines = ops.einsum("bkd,bd->bk", interests, self.vectors(y[:, 0]))
        nearest = ops.take_along_axis(interests, ops.argmax(cosines, axis=1)[:, None, None], 1)
        seed = self.sampling if training else 0
        others = self.vectors(keras.random.randint((NEGATIVES,), 1, self.num_items + 1, seed=seed))
        right = ops.max(cosines, axis=1, keepdims=True)
        logits = SHARPNESS * ops.concatenate([right, nearest[:, 0] @ ops.transpose(others)], 1)
        return ops.mean(ops.logsumexp(logits, axis=1) - logits[:, 0])

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if "items" not in y_pred:  # Ranking every item would take most of a training step.
            return {"loss": self.get_metrics_result()["loss"]}
        hits = ops.any(ops.equal(y[:, :, None], y_pred["items"][:, None]), axis=2)
        self.recall.update_state(ops.count_nonzero(hits, 1) / ops.count_nonzero(y, 1))
        return self.get_metrics_result()

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "kind": self.kind, "num_items": self.num_items}


def routed_items(model: Retriever, history: np.ndarray) -> list[list[int]]:
    """The items of one history that each interest won."""
    trained = model.interests.get_layer("routing")
    watching = kc.layers.InterestRouting.from_config(
        trained.get_config() | {"return_coupling": True}
    )
    items = model.vectors(history[None, history > 0])
    watching.build(items.shape)
    watching.set_weights(trained.get_weights())
    winners = np.argmax(watching(items)[1][0], axis=1)
    return [history[history > 0][winners == k].tolist() for k in range(INTERESTS)]


def show_a_user(model: Retriever, history: np.ndarray) -> None:
    catalogue = np.asarray(model.vectors(np.arange(1, model.num_items + 1)))
    interests = np.asarray(model(history[None])["interests"][0])
    for number, (interest, won) in enumerate(
        zip(interests, routed_items(model, history), strict=True)
    ):
        nearest = 1 + np.argsort(-catalogue @ interest)[:5]
        print(f"Interest {number + 1} won the items {won}, and retrieves {nearest.tolist()}")


def compare(args: argparse.Namespace) -> None:
    histories = read_histories(harness.data_folder(args.data_dir, "Beauty.txt"))
    out = (args.out or Path("runs") / "interests") / f"{args.epochs}-epochs-at-{args.learning_rate}"

    def build(name: str, data: kc.data.Batches) -> Retriever:
        model, steps = Retriever(name, max(map(max, histories))), args.epochs * len(data.train)
        model.compile(optimizers.adam(args.learning_rate, steps), jit_compile=False)
        return model

    models = {name: partial(build, name) for name in args.models}
    options = {"seeds": args.seeds, "epochs": args.epochs, "monitor": "recall"}
    result = kc.compare(partial(batches, histories), out, models, resume=True, **options)
    print(result)
    for name, seed, run in results.runs_of(result):
        results.record(args.figures, "beauty", name, seed, results.figures_of(run, "recall"))
        if (name, seed) == ("interests", 0):
            example = next(iter(batches(histories, seed).test or ()))[0].numpy()
            show_a_user(run.model, example[(example > 0).sum(axis=1).argmax()])
            history = keras.Input((HISTORY,), dtype="int32", name="history")
            served = keras.Model(history, run.model(history))
            print(f"Exported to {kc.export(served, out / 'export', example=example)}")


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, models=MODELS, seeds=3)
    parser.add_argument("--epochs", type=int, default=5, help="default: 5")
    parser.add_argument("--learning-rate", type=float, default=0.005, help="default: 0.005")
    harness.launch(parser, compare)
