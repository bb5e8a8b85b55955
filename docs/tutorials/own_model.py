# %% [markdown]
# # Your own model, from a search to a request
#
# `kc.train`, `kc.tune` and `kc.export` take any Keras model. You will build one with two outputs:
# a garment's class and its angle of rotation. You will tune its hyperparameters, export the best
# model, and send it a request. This needs the `tuning` and `reports` extras.

# %%
import json
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
from scipy import ndimage

import keras_capsules as kc

kc.reuse_memory()
out = Path("runs/own-model")
sample = kc.data.load("sample")

# %% [markdown]
# ## Bring your own batches
#
# The data is any tf.data pipeline whose batches `model.fit` would take. Here each image is rotated
# by up to 45°, and has two targets.


# %%
def turned(examples, seed):
    degrees = np.random.default_rng(seed).uniform(-45, 45, len(examples)).astype("float32")
    pairs = zip(examples.inputs.astype("float32"), degrees, strict=True)
    images = [ndimage.rotate(image, turn, reshape=False, order=1) for image, turn in pairs]
    targets = {"garment": examples.labels, "degrees": degrees}
    return tf.data.Dataset.from_tensor_slices((np.array(images), targets))


test = turned(sample.test, 2)
data = kc.data.from_batches(
    train=turned(sample.train, 0).shuffle(len(sample.train), seed=0).batch(32),
    validation=turned(sample.validation, 1).batch(128),
    test=test.batch(128),
)

# %% [markdown]
# ## Write the model as a function
#
# The lengths of the class capsules predict the class, and the longest capsule predicts the angle.
# KerasTuner's `hp` declares the hyperparameters to search. Name the inputs and the outputs, because
# requests will use those names.


# %%
def build(hp):
    image = keras.Input((28, 28, 1), name="image")
    x = keras.layers.Rescaling(1 / 255)(image)
    x = keras.layers.Conv2D(24, 5, strides=2, activation="relu")(x)
    types = hp.Choice("types", [2, 4, 8])
    x = kc.layers.PrimaryCapsule2D(types, 8, 5, strides=2, batch_norm=True)(x)
    capsules = kc.layers.ConsistencyRouting(10, 16)(x)

    longest = keras.layers.Flatten()(kc.layers.CapsuleMask()(capsules))
    outputs = {
        "garment": kc.layers.CapsuleLength(name="garment")(capsules),
        "degrees": keras.layers.Rescaling(45, name="degrees")(keras.layers.Dense(1)(longest)),
    }
    model = keras.Model(image, outputs)
    model.compile(
        keras.optimizers.Adam(hp.Float("learning_rate", 1e-3, 1e-2, sampling="log")),
        loss={"garment": kc.losses.SparseMarginLoss(), "degrees": "mae"},
        loss_weights={"garment": 1.0, "degrees": 0.01},
        metrics={"garment": "accuracy", "degrees": "mae"},
    )
    return model


# %% [markdown]
# ## Search
#
# Each trial trains a model, and the one with the lowest validation loss wins. Only the winner is
# tested. A real search needs more than four trials. If you interrupt the search, running it again
# resumes from the last finished epoch.

# %%
run = kc.tune(data, out / "search", hypermodel=build, trials=4, epochs=6, resume=True)
print(f"Test accuracy: {run.metrics['test_garment_accuracy']:.1%}")
print(f"Mean error of the turn: {run.metrics['test_degrees_mae']:.1f}°")

# %% [markdown]
# The search's folder is a run that holds the winner. Its `predict` returns each output by name. In
# this picture, each red line points to the predicted top of the garment.

# %% Eight rotated garments, each with its predicted class and angle
images, _ = next(test.batch(8).as_numpy_iterator())
answers = run.predict(images)

figure, panels = plt.subplots(2, 4, figsize=(7, 4), layout="constrained")
for at, axes in enumerate(panels.flat):
    name, turn = sample.class_names[answers["garment"][at].argmax()], answers["degrees"][at, 0]
    axes.imshow(images[at], cmap="gray", extent=(-1, 1, -1, 1))
    axes.plot([0, -0.9 * np.sin(np.radians(turn))], [0, 0.9 * np.cos(np.radians(turn))], "r", lw=3)
    axes.set(title=f"{name}, {turn:.0f}°", xticks=[], yticks=[])
figure.savefig(out / "turns.png")

# %% [markdown]
# ## Export it, and make a request
#
# An export is a SavedModel, which runs without this package. TF Serving passes the `inputs` of a
# JSON request to its signature `serving_default`. You can do the same without a server.

# %%
folder = kc.export(run, "saved_models/turns")  # saved_models/turns/1, then 2, ...
request = {"inputs": {"image": images[:1].tolist()}}
(out / "request.json").write_text(json.dumps(request))

serve = tf.saved_model.load(str(folder)).signatures["serving_default"]
reply = serve(**request["inputs"])
print(sample.class_names[np.argmax(reply["garment"])], float(reply["degrees"][0, 0]))

# %% [markdown]
# With Docker, the first command starts the server and the second sends it the same request.
#
# ```sh
# docker run --rm -d -p 127.0.0.1:8501:8501 -e MODEL_NAME=turns \
#   -v "$PWD/saved_models/turns:/models/turns:ro" tensorflow/serving
# curl -d @runs/own-model/request.json http://127.0.0.1:8501/v1/models/turns:predict
# ```
#
# [Training any model](../own-models.md) gives the rules for your own pipelines.
# [Serving](../serving.md) covers batching, LiteRT and ONNX, and says what has been tested.
