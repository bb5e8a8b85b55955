# %% [markdown]
# # A routing of your own
#
# You will write a routing in a few lines, and find out whether it is better than ours. The plot
# needs the package's `reports` extra.

# %%
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np

import keras_capsules as kc

kc.reuse_memory()
out = Path("runs/own-routing")
data = kc.data.load("sample")

# %% [markdown]
# ## Write it
#
# A routing is a rule for the coupling, which says how much each vote counts. Dynamic routing
# weights a vote by its dot product with the output, so long votes count most. This routing uses
# cosine similarity instead, so that only a vote's direction matters.
#
# Subclass `kc.layers.Routing`, and return the coupling from `couple`. The base class handles
# the weights, masks and mixed precision. The decorator lets Keras load a saved model again.


# %%
@keras.saving.register_keras_serializable(package="tutorial")
class CosineRouting(kc.layers.Routing):
    def couple(self, votes):
        logits = votes.zeros()  # (batch, outputs, inputs)
        for _ in range(self.iterations - 1):
            directions = keras.ops.normalize(votes.weighted_sum(votes.softmax(logits)))
            logits = logits + votes.agreement(directions) / (votes.lengths() + 1e-6)
        return votes.softmax(logits)


# %% [markdown]
# ## Check it
#
# Before training, check two properties. Each input's coupling should sum to 1, and masked
# inputs should change nothing.

# %%
layer = CosineRouting(10, 16, share_weights=True, return_coupling=True)
x = kc.ops.squash(keras.random.normal((2, 30, 8), seed=0))
outputs, coupling = layer(x[:, :20])
padded, _ = layer(x, mask=np.tile(np.arange(30) < 20, (2, 1)))

assert np.allclose(np.sum(coupling, axis=2), 1, atol=1e-5)
assert np.allclose(outputs, padded, atol=1e-5)

# %% [markdown]
# ## Compare it
#
# A fair comparison needs a control. This one has one iteration, so it has the same weights but does
# not route. `kc.compare` gives every model the same three folds, the same batches and the same
# initial convolution weights. The folds leave the test data unused until you have chosen a model.
# Builders take a layer as `routing`, and a narrow `capsnet` trains in seconds.


# %%
def narrow(routing):
    sizes = {"filters": 16, "primary_capsules": 1}
    return lambda data: kc.models.capsnet((28, 28, 1), 10, routing=routing, **sizes)


models = {
    "cosine": narrow(CosineRouting(10, 16)),
    "consistency": narrow(kc.layers.ConsistencyRouting(10, 16)),
    "one pass": narrow(kc.layers.DynamicRouting(10, 16, iterations=1)),
}
result = kc.compare(data, out, models, folds=3, epochs=7, overwrite=True)
print(result)

# %% The accuracy of the three routings, with a line for each fold
accuracies = {name: 100 * scores[:, 0] for name, scores in result.scores.items()}
figure, axes = plt.subplots(figsize=(6, 3.2), layout="constrained")
axes.plot(list(accuracies), list(accuracies.values()), "o-", label=["Fold 0", "Fold 1", "Fold 2"])
axes.set(ylabel="Accuracy (%)")
axes.legend(frameon=False)
figure.savefig(out / "routings.png")

# %% [markdown]
# Each line is one fold. Here cosine routing does worse than even the control, so the length of a
# vote seems to matter. Three folds can prove only a large lead, so read the verdicts under the
# table before you trust one. Change `couple`, and run the comparison again.
#
# [Writing a routing](../writing-a-routing.md) lists all that `votes` offers, and
# [Results](../results.md#which-routing-should-i-use) compares our routings on more data. Next,
# [tune and export a model of your own](own_model.md).
