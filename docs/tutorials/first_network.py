# %% [markdown]
# # A first capsule network
#
# You will build a capsule network from three of our layers, train it on pictures of clothes, and
# look inside it. The pictures come with the package, and the plots need its `reports` extra.

# %%
from pathlib import Path

import keras
import matplotlib.pyplot as plt

import keras_capsules as kc

kc.reuse_memory()  # Optional. It speeds up training on a CPU.
keras.utils.set_random_seed(0)
out = Path("runs/first-network")

data = kc.data.load("sample")
assert data.test is not None  # The sample has a test set, which not all data does.
print(data)

# %% [markdown]
# ## Build it
#
# A capsule is a vector. Its length, from 0 to 1, says how likely something is to be present, and
# its direction describes that thing. After ordinary convolutions, a classifier has three layers.
#
# 1. `PrimaryCapsule2D` reshapes features into capsules, here 4 at each of 7×7 positions.
# 2. `DynamicRouting` has each of those 196 capsules predict each of the 10 class capsules. These
#    predictions are the **votes**. Over three iterations, it gives more weight to the votes that
#    agree. These weights are the **coupling**.
# 3. `CapsuleLength` turns each class capsule into its length, which is the class's score.

# %%
image = keras.Input((28, 28, 1))
x = keras.layers.Rescaling(1 / 255)(image)
x = keras.layers.Conv2D(32, 5, strides=2, padding="same", activation="relu")(x)
primary = kc.layers.PrimaryCapsule2D(4, 8, 5, strides=2, padding="same", batch_norm=True)(x)
capsules = kc.layers.DynamicRouting(10, 16, name="routing")(primary)  # (batch, 10, 16)
classifier = keras.Model(image, kc.layers.CapsuleLength()(capsules))

# %% [markdown]
# ## Train it
#
# This is an ordinary Keras model, which you could compile with `kc.losses.SparseMarginLoss` and
# `fit`. `kc.train` does that for you, and saves the best epoch in a folder, called a run.
#
# `with_reconstruction` adds a decoder, which learns to reconstruct each image from its class
# capsule. The capsule must then encode the garment's appearance as well as its class.

# %%
model = kc.models.with_reconstruction(classifier, weight=0.005)
run = kc.train(data, out, model=model, epochs=12, overwrite=True)
print(f"Test accuracy: {run.metrics['test_accuracy']:.1%}")

# %% [markdown]
# Each class is scored independently, so the scores need not sum to 1.

# %% The scores that the network gives a pair of trousers
figure = kc.reports.plot_scores(run, data.test.inputs[2])
figure.savefig(out / "scores.png")
figure  # A notebook shows a cell's last value.

# %% [markdown]
# ## Draw the coupling
#
# Each primary capsule's coupling sums to 1 over the ten classes, and starts at 0.1 for each.
# `kc.reports.capsules` reads it from the trained model. These maps show the coupling after routing,
# averaged over the capsules at each position. `kc.reports.plot_coupling` draws such maps for one
# input.

# %% Three garments, and the coupling from each position to each of their three classes
examples, labels = data.test.inputs[[0, 2, 6]], data.test.labels[[0, 2, 6]]
coupling = kc.reports.capsules(run, examples)["routing"].coupling  # (3, 196, 10)
assert coupling is not None  # A layer that does not route has none.
shares = coupling.reshape(3, 7, 7, 4, 10).mean(axis=3)

figure, rows = plt.subplots(3, 4, figsize=(7, 4.6), layout="constrained")
for row, picture, share in zip(rows, examples, shares, strict=True):
    row[0].imshow(picture, cmap="gray")
    for axes, label in zip(row[1:], labels, strict=True):
        drawn = axes.imshow(share[..., label], cmap="RdBu_r", vmin=0.05, vmax=0.15)
for axes, label in zip(rows[0, 1:], labels, strict=True):
    axes.set_title(data.class_names[label])
plt.setp(rows, xticks=[], yticks=[])
figure.colorbar(drawn, ax=rows, label="Share of the vote", extend="both")
figure.savefig(out / "coupling.png")

# %% [markdown]
# Red is above 0.1. In each row, the coupling has moved towards the garment's own class. The model's
# weights are the same in every row, but routing computes a new coupling for each input.
#
# ## Draw the dimensions
#
# A class capsule has 16 dimensions. To see what one encodes, change it slightly and decode it.

# %% What the decoder draws as each dimension of an ankle boot's capsule is nudged
figure = kc.reports.plot_dimensions(run, data.test.inputs[0])
figure.savefig(out / "dimensions.png")
figure

# %% [markdown]
# Some dimensions change the garment's brightness, and others its shape. Nobody labelled those
# properties. The capsule learnt them because the decoder needs them.
#
# The run also works with the command line. This command writes an HTML report on it:
#
# ```sh
# keras-capsules explain runs/first-network --out report.html
# ```
#
# Next, [find out whether capsules help](comparing.md).
