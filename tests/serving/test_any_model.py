"""Exports of models that are not classifiers, and which models are."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import Input, layers
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import keras_capsules as kc
from keras_capsules.serving.classifier import is_classifier
from own_models import CASES, served
from support import assert_close, normal


def signature(folder):
    return tf.saved_model.load(str(folder)).signatures["serving_default"]


def warmup(folder):
    records = tf.data.TFRecordDataset(str(folder / "assets.extra" / "tf_serving_warmup_requests"))
    requests = [
        PredictionLog.FromString(x).predict_log.request for x in records.as_numpy_iterator()
    ]
    return [{name: tf.make_ndarray(x) for name, x in each.inputs.items()} for each in requests]


def nested_model():
    word, ids = Input((1,), dtype="string", name="word"), Input((None,), dtype="int64", name="Ids")
    present, number = Input((None,), dtype="bool", name="present"), Input(())
    mean = layers.GlobalAveragePooling1D()(layers.Embedding(2, 3)(ids), mask=present)
    index = layers.StringLookup(vocabulary=["a", "b"])(word)
    echo = layers.StringLookup(vocabulary=["x", "y"], invert=True, name="echo")(index)
    outputs = [{"mean": mean, "index": index}, echo, (number * 2, keras.ops.logical_not(present))]
    return keras.Model([{"word": word, "sequence": (ids, present)}, number], outputs)


def test_nested_inputs_and_outputs_of_every_type(tmp_path):
    folder = kc.export(model := nested_model(), tmp_path)
    shapes = {name: x.shape for name, x in signature(folder).structured_input_signature[1].items()}
    any_size = (None, None)
    assert shapes == {"Ids": any_size, "present": any_size, "word": (None, 1), "input_3": (None,)}
    assert not (folder / "assets.extra" / "classes.json").exists()

    request = {"Ids": [[1, 0, 0]], "present": [[True, False, False]], "word": [["b"]]}
    requests = [request | {"input_3": [1.5]}, *warmup(folder)]
    found, *replayed = served([(folder, request) for request in requests])
    [embedding] = model.get_weights()
    assert_close(found.pop("mean"), embedding[1:])
    assert {name: y.tolist() for name, y in found.items()} == {
        "index": [[2]],
        "echo": [[b"y"]],
        "output_3": [3.0],
        "output_4": [[False, True, True]],
    }
    assert [len(outputs["mean"]) for outputs in replayed] == [1, 16]


def test_the_warmup_file_holds_the_rows_that_are_given_for_it(tmp_path):
    ids, words = np.ones((20, 5), "int32"), ["a", "b"] * 10
    nested = [{"word": words, "sequence": (ids, ids > 0)}, normal(20)]
    named = {"word": words, "Ids": ids, "present": ids > 0, "input_3": normal(20)}
    for rows in (nested, named):
        one, many, rest = warmup(kc.export(nested_model(), tmp_path, warmup=rows))
        assert one["word"].tolist() == [[b"a"]]
        assert (many["Ids"].shape, many["Ids"].dtype) == ((16, 5), "int64")
        assert_close(np.append(many["input_3"], rest["input_3"]), normal(20))
    with pytest.raises(kc.InputError, match="`warmup` must be one batch"):
        kc.export(nested_model(), tmp_path, example=named, warmup=[1])
    with pytest.raises(kc.InputError, match="Leave out `warmup`"):
        kc.export(nested_model(), tmp_path / "other", warmup=named, format="onnx")


def holds(folder, content):
    return any(content in file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("format", ["saved_model", "litert", "onnx"])
@pytest.mark.parametrize("activation", [None, "softmax"], ids=["any model", "classifier"])
def test_no_file_holds_the_example(format, activation, tmp_path):
    model = keras.Sequential([Input((4, 1)), layers.Flatten(), layers.Dense(2, activation)])
    folder = kc.export(model, tmp_path, example=(rows := normal(3, 4, 1, seed=7)), format=format)
    assert not any(holds(folder, value.tobytes()) for value in rows.ravel())
    if format == "saved_model":
        assert [len(*request.values()) for request in warmup(folder)] == [1, 16]
        assert holds(kc.export(model, tmp_path, warmup=rows), rows.tobytes())


def test_an_example_is_asked_for_where_inputs_cannot_be_made_up(tmp_path):
    lookup = layers.StringLookup(vocabulary=["red", "blue"], num_oov_indices=0)
    model = keras.Sequential([Input((), dtype="string"), lookup])
    with pytest.raises(kc.InputError, match="real ones as `example`"):
        kc.export(model, tmp_path)
    with pytest.raises(kc.InputError, match="Check `example`"):
        kc.export(model, tmp_path, example=["green"])
    for bad in ([1.0], [["red", "blue"]], {"colour": ["red"]}, np.array([], object), "red"):
        with pytest.raises(kc.InputError, match=r"`input` is string of shape \(None,\)"):
            kc.export(model, tmp_path, example=bad)
    assert not list(tmp_path.iterdir())
    serve = signature(folder := kc.export(model, tmp_path, example=["red"]))
    assert not list((folder / "assets.extra").iterdir())
    assert warmup(kc.export(model, tmp_path, warmup=["blue"]))[0]["input"].tolist() == [b"blue"]
    assert serve(input=["blue"])["output"].numpy().tolist() == [1]


def test_a_model_of_short_sequences_needs_no_example(tmp_path):
    ids = Input((None,), dtype="int32")
    model = keras.Model(ids, layers.Embedding(10, 2)(keras.ops.cumsum(ids, axis=1)))
    assert signature(kc.export(model, tmp_path))(input=[[1] * 9])["output"].shape == (1, 9, 2)


@pytest.mark.parametrize("format", ["litert", "onnx"])
@pytest.mark.parametrize("case", ["two_inputs_and_outputs", "tagging"])
def test_other_formats_keep_the_names_and_the_unknown_sizes(case, format, tmp_path):
    model = CASES[case].build()
    [file] = kc.export(model, tmp_path, format=format).iterdir()
    names = model.output_names
    for x, *_ in CASES[case].batches(0).as_numpy_iterator():
        request = {
            own.name: each for own, each in zip(model.inputs, tf.nest.flatten(x), strict=True)
        }
        if format == "onnx":
            found = onnxruntime.InferenceSession(file).run(names, request)
        else:
            found = map(Interpreter(str(file)).get_signature_runner()(**request).get, names)
        for each, expected in zip(found, tf.nest.flatten(model(x)), strict=True):
            assert_close(each, expected)


def ending_in(*steps, shape=(3, 2)):
    x = inputs = Input(shape)
    for step in (layers.Flatten(), *steps):
        x = step(x)
    return keras.Model(inputs, x)


@pytest.mark.quick
def test_which_models_are_classifiers():
    softmax, linear = ending_in(layers.Dense(2, "softmax")), ending_in(layers.Dense(2))
    endings = [layers.Softmax(), layers.Activation("sigmoid"), keras.ops.softmax]
    classifiers = [softmax, kc.models.ensemble([softmax, softmax]), *map(ending_in, endings)]
    assert all(map(is_classifier, [*classifiers, keras.Sequential([Input((3, 2)), softmax])]))
    others = [linear, kc.models.ensemble([softmax, linear]), ending_in(layers.Dense(1, "sigmoid"))]
    others += [ending_in(layers.Softmax(), shape=(3,)), CASES["text_and_numbers"].build()]
    others += [keras.Sequential([Input((3, 2)), layers.Softmax()])]
    assert not any(map(is_classifier, others))


@pytest.mark.quick
def test_only_a_classifier_gets_a_label(tmp_path):
    model, signals = ending_in(layers.Dense(2)), normal(4, 3, 2)
    assert signature(kc.export(model, tmp_path))(input=signals).keys() == {"output"}
    found = signature(kc.export(model, tmp_path, class_names=["a", "b"]))(signal=signals)
    assert found["label"].numpy().tolist() == [
        [b"a", b"b"][i] for i in np.argmax(model(signals), 1)
    ]
    with pytest.raises(kc.InputError, match="pass `class_names`"):
        kc.export(model, tmp_path, thresholds=[0.5, 0.5])


def test_a_run_without_class_names_is_no_classifier(tmp_path):
    (model := ending_in(layers.Softmax())).compile("sgd", "mse")
    batch = np.ones((2, *model.input_shape[1:])), np.ones((2, *model.output_shape[1:]))
    data = kc.data.from_batches(tf.data.Dataset.from_tensors(batch))
    run = kc.train(data, tmp_path / "run", model=model, epochs=1, verbose=False)
    assert is_classifier(model)
    assert signature(kc.export(run, tmp_path / "to")).structured_outputs.keys() == {"output"}


def test_class_names_make_a_classifier_of_two_inputs(tmp_path):
    case = CASES["text_and_numbers"]
    model, (inputs, _) = case.build(), next(iter(case.batches(0)))
    found = signature(kc.export(model, tmp_path, class_names=["good", "bad"]))(**inputs)
    assert found.keys() == {"scores", "label"}
    assert_close(found["scores"], model(inputs))


def test_an_image_classifier_takes_an_example_that_no_file_could_hold(tmp_path):
    model = ending_in(layers.Softmax(), shape=(2, 2, 1))
    requests = warmup(kc.export(model, tmp_path, warmup=normal(3, 2, 2, 1)))
    assert [list(request) for request in requests] == [["image"]] * 2 + [["image_bytes"]] * 2
    assert_close(requests[1]["image"], normal(3, 2, 2, 1))


class Subclassed(keras.Model):
    def call(self, x):
        return {"twice": x * 2}


def test_a_subclassed_model_is_told_a_remedy_that_works(tmp_path):
    model = Subclassed()
    with pytest.raises(kc.InputError, match=r"keras.Model\(x, model\(x\)\)"):
        kc.export(model, tmp_path)
    folder = kc.export(keras.Model(x := Input((1,)), model(x)), tmp_path)
    assert signature(folder)(input=[[2.0]])["twice"].numpy().tolist() == [[4.0]]


def test_what_a_signature_cannot_hold_is_refused(tmp_path):
    for name in ("petal length", "class"):
        with pytest.raises(kc.InputError, match=f"an input named '{name}'"):
            kc.export(keras.Model(x := Input((1,), name=name), x * 2), tmp_path)
    ragged = layers.TextVectorization(vocabulary=["a"], ragged=True)
    with pytest.raises(kc.InputError, match="ragged"):
        kc.export(keras.Sequential([Input((), dtype="string"), ragged]), tmp_path)
    with pytest.raises(kc.InputError, match="one tensor of scores"):
        kc.export(CASES["two_inputs_and_outputs"].build(), tmp_path, class_names=["a", "b", "c"])
