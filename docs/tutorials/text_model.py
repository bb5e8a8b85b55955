# %% [markdown]
# # A text model, from words to a request
#
# You will build a capsule network on word vectors, search its settings with KerasTuner, and export
# it as a SavedModel that takes raw strings. This needs the `text` and `tuning` extras.
#
# ## Texts and vectors
#
# So that nothing is downloaded, the texts are paragraphs of SciPy's documentation, and a text's
# label is its subpackage. For your own texts, give `kc.data.load` the path of a table.

# %%
import inspect

import gensim
import keras
import keras_tuner
import tensorflow as tf
from scipy import linalg, ndimage, optimize, signal

import keras_capsules as kc

rows = {
    text: package.__name__
    for package in (linalg, ndimage, optimize, signal)
    for _, function in inspect.getmembers(package, inspect.isfunction)
    for text in (inspect.getdoc(function) or "").split("\n\n")
    if text[:1].isupper() and text.endswith(".")
}
data = kc.data.load((list(rows), list(rows.values())))
train = data.train.batches(32, shuffle=True)  # A tf.data.Dataset of strings and class numbers.
assert data.validation  # `load` holds out a fifth of the rows.
validation = data.validation.batches(128)

# %% [markdown]
# Gensim learns small vectors from the training texts. Pretrained ones are usually better, and
# `kc.data.load_vectors(path)` reads those of word2vec, GloVe and fastText.

# %%
sentences = [gensim.utils.simple_preprocess(text) for text in data.train.inputs]
vectors = gensim.models.Word2Vec(sentences, vector_size=48, min_count=2, sg=1, epochs=20).wv
vocabulary = kc.data.build_vocabulary(data.train.inputs, vectors=vectors)

# %% [markdown]
# ## The model
#
# The tokeniser is a layer, so the model takes strings and carries its vocabulary with it. The
# primary capsules read three words at a time, and skip the padding that the embedding masks. Each
# class sees them through its own hyperplane, and the regulariser keeps those planes apart.


# %%
def build(hp):
    tokenizer = kc.layers.Tokenizer(vocabulary, max_length=48)
    matrix = kc.data.embedding_matrix(tokenizer, vectors)
    penalty = kc.regularizers.HyperplaneOrthogonality(hp.Choice("orthogonality", [0.01, 0.1]))

    text = keras.Input((), dtype="string", name="text")
    x = keras.layers.Embedding(*matrix.shape, weights=matrix, mask_zero=True)(tokenizer(text))
    x = kc.layers.PrimaryCapsule1D(hp.Choice("types", [4, 8]), 8, 3)(keras.layers.Dropout(0.3)(x))
    x = kc.layers.HyperplaneRouting(len(data.class_names), 16, normal_regularizer=penalty)(x)
    model = keras.Model(text, kc.layers.CapsuleLength(name="scores")(x))
    optimizer = keras.optimizers.Adam(hp.Float("learning_rate", 3e-3, 2e-2, sampling="log"))
    model.compile(optimizer, kc.losses.SparseMarginLoss(), metrics=["accuracy"])
    return model


# %% [markdown]
# ## Search, and fit the winner
#
# KerasTuner trains a few models briefly, and ranks them by their validation accuracy. A real search
# needs more trials, and a test set on which to judge the winner.

# %%
keras.utils.set_random_seed(0)
tuner = keras_tuner.RandomSearch(build, "val_accuracy", 3, seed=1, directory="runs/text-model")
tuner.search(train, validation_data=validation, epochs=3, shuffle=False, verbose=0)
[best] = tuner.get_best_hyperparameters()
print(best.values)

model = build(best)
model.fit(train, validation_data=validation, epochs=8, shuffle=False, verbose=2)

# %% [markdown]
# ## Export it, and make a request
#
# The SavedModel has only TensorFlow's own ops, so it runs without this package or gensim. TF
# Serving passes the `inputs` of a request to `serving_default`, as these lines do.

# %%
folder = kc.export(model, "saved_models/topics")  # saved_models/topics/1, then 2, ...
request = {"inputs": {"text": ["Compute the eigenvalues of a symmetric matrix."]}}
reply = tf.saved_model.load(str(folder)).signatures["serving_default"](**request["inputs"])
print(dict(zip(data.class_names, reply["scores"].numpy()[0].tolist(), strict=True)))

# %% [markdown]
# With Docker, the first command starts the server and the second sends it the same request.
#
# ```sh
# docker run --rm -d -p 127.0.0.1:8501:8501 -e MODEL_NAME=topics \
#   -v "$PWD/saved_models/topics:/models/topics:ro" tensorflow/serving
# curl http://127.0.0.1:8501/v1/models/topics:predict \
#   -d '{"inputs": {"text": ["Compute the eigenvalues of a symmetric matrix."]}}'
# ```
#
# `kc.models.hcapsnet` is a ready-made model of this kind, with a GRU before its capsules.
# [Serving](../serving.md) covers batching, and says what has been tested.
