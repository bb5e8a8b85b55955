# %% [markdown]
# # Do capsules help?
#
# You will test a capsule network against fair controls, on people that it has never seen, and get
# a table and a protocol for a paper. The plot and the page need the package's `reports` extra.

# %%
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np

import keras_capsules as kc

kc.reuse_memory()
out = Path("runs/comparing")

# %% [markdown]
# ## The data
#
# Twelve simulated people each make three gestures, twelve times. A gesture is a wave at roughly
# the same frequency for everyone, but each person adds a habit of their own to it. With your own
# data, replace this cell: `kc.data.load` also takes folders and tables.

# %%
rng = np.random.default_rng(0)
people, gestures = np.repeat(np.arange(12), 36), np.tile(np.arange(3), 144)


def waves(frequencies):
    phases = rng.uniform(0, 2 * np.pi, (432, 1))
    return np.sin(frequencies[people, gestures, None] * np.arange(96) + phases)


usual = 0.5 + 0.25 * np.arange(3) + rng.normal(0, 0.11, (12, 3))
habits = rng.uniform(1.5, 3, (12, 3))
signals = waves(usual) + waves(habits) + rng.normal(0, 0.3, (432, 96))
names = np.array(["wave", "shake", "tremble"])[gestures]

# %% [markdown]
# ## The split comes first
#
# Pass the people as a third array, and each person stays on one side of every split. Without them,
# a model is tested on people whose habits it has learnt. The baseline, a ridge regression, is
# enough to show the difference. It scores about 100% by row, and 86% by person.

# %%
data = kc.data.load((signals, names, people))
ridge = {}
for name, split in {"by row": kc.data.load((signals, names)), "by person": data}.items():
    result = kc.compare(split, out / name, ["baseline"], folds=4, overwrite=True, verbose=False)
    ridge[name] = result.means["baseline"]
    print(f"Split {name}: {ridge[name]:.0%}")

# %% [markdown]
# ## Your model and its controls
#
# Every fold needs a new model, so write a function that builds one. It gets the fold's data without
# the held-out people. Anything that you fit there, such as this scaling, cannot have seen them.


# %%
def build(data):
    scaling = keras.layers.Normalization()
    scaling.adapt(data.train.inputs)
    layers = [
        keras.Input((96, 1)),
        scaling,
        keras.layers.Conv1D(16, 15, strides=2, activation="relu"),
        kc.layers.PrimaryCapsule1D(4, 8, 5, strides=2),
        kc.layers.DynamicRouting(3, 8, share_weights=True, scale_by_count=True),
        kc.layers.CapsuleLength(),
    ]
    return keras.Sequential(layers)


# %% [markdown]
# Given that function as `model`, `kc.compare` makes three controls. `one-pass` is your model
# without routing iterations, `pooled` is its trunk under an ordinary head of the same size, and
# `baseline` is the ridge regression.

# %%
result = kc.compare(data, out / "study", model=build, folds=4, epochs=20, overwrite=True)
print(result)

# %% The accuracy of the four models, with a line for each fold
figure, axes = plt.subplots(figsize=(6, 3.2), layout="constrained")
accuracies = [100 * scores[:, 0] for scores in result.scores.values()]
axes.plot(list(result.scores), accuracies, "o-", label=[f"Fold {fold}" for fold in range(4)])
axes.set(ylabel="Accuracy on new people (%)")
axes.legend(frameon=False)
figure.savefig(out / "folds.png")

# %% [markdown]
# The folds differ more than the models do, and no model is shown to differ from the capsules.
# That does not prove them equal. The interval says how large a lead could have been missed, and
# with twelve people it is wide.
#
# ## Write it up
#
# `difference` gives the figures for any two models, and `protocol` is a paragraph for your methods
# section. The page has both, with the confusion matrices and each person's accuracy.

# %%
lead = result.difference("capsules", "pooled")
print(f"Capsules less pooling: {lead.mean:+.1%} ({lead.low:+.1%} to {lead.high:+.1%})")
print(result.protocol)
kc.explain(result, None, out / "study.html")

# %% [markdown]
# To add a model or more seeds later, call `kc.compare` again with `resume=True`.
# [Do capsules help on my data?](../comparing.md) has the options and the statistics. Next,
# [write a routing](own_routing.md).
