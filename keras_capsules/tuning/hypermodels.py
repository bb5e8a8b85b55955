"""The default models as KerasTuner HyperModels."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import keras
import keras_tuner

from keras_capsules import models
from keras_capsules._errors import InputError
from keras_capsules.classification.labelling import labelling_for
from keras_capsules.classification.modalities.base import Builder
from keras_capsules.models.head import for_scores
from keras_capsules.models.names import MODELS, NamedModel
from keras_capsules.training.optimizers import adamw
from keras_capsules.tuning.space import SIZES, Space, Values


class CapsuleHyperModel(keras_tuner.HyperModel):
    """The models of `space`, made by `builder`, which knows the data's sizes."""

    def __init__(self, builder: Builder, space: Space, multi_label: bool) -> None:
        super().__init__()
        self._builder, self._space, self._labelling = builder, space, labelling_for(multi_label)
        for name in space.spans["routing"]:
            routing = space.routing(space.defaults | {"routing": name})
            for_scores(routing).check_as_class_layer(multi_label)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        """Returns the compiled model for the values in `hp`."""
        values = self._space.declare(hp)
        model = self._classifier(values)
        model.compile(
            adamw(values["learning_rate"]),
            self._labelling.loss(),
            metrics=[self._labelling.keras_metric()],
            jit_compile=False,
        )
        return model

    def _classifier(self, values: Values) -> keras.Model:
        return self._builder(routing=self._space.routing(values), **self._space.sizes(values))

    def fit(self, hp: Any, model: keras.Model, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        if "batch_size" in hp.values:
            if not hasattr(x, "shape") or "batch_size" in kwargs:
                raise InputError(
                    "To search `batch_size`, give the tuner arrays and no `batch_size`, since a "
                    "dataset has its own. Or use `kc.tune`."
                )
            kwargs["batch_size"] = hp.values["batch_size"]
        self._space.modality.adapt(model, x)
        return model.fit(x, *args, **kwargs)


class _ArrayHyperModel(CapsuleHyperModel):
    _model: NamedModel

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        *,
        space: Mapping[str, Any] | None = None,
        multi_label: bool = False,
    ) -> None:
        builder = partial(self._model.build, input_shape, num_classes)
        super().__init__(builder, Space(self._model, num_classes, space), multi_label)


class ImageHyperModel(_ArrayHyperModel):
    """`compact_capsnet` with its routing, capsule sizes, dropout and learning rate left open.

    It suits any KerasTuner tuner, and `kc.tune`. Its models are compiled with AdamW and the margin
    loss, and report `accuracy`. Each hyperparameter's default is the default model's value.

    Args:
        input_shape: `(height, width, channels)`.
        num_classes: At least 2.
        space: Changes to the space, by name: one value fixes it, a list gives the choices, and
            `(low, high)` a range. The names are `routing`, `iterations`, `leaky`, `logits`, `clip`,
            `project`, `orthogonality`, `primary_capsules`, `primary_dim`, `capsule_dim`, `dropout`
            and `learning_rate`. `batch_size` and `coupling_gradient` are searched only if you
            name them. A choice of `routing` may be a configured layer, which each trial copies
            with its own sizes, `iterations` and `leaky`.
        multi_label: Take multi-hot targets, and report `micro_f1` at a threshold of 0.5.

    Examples:
        >>> import keras_tuner
        >>> hypermodel = kc.tuning.ImageHyperModel((28, 28, 1), 10, space={"routing": "dynamic"})
        >>> hypermodel.build(keras_tuner.HyperParameters()).output_shape
        (None, 10)
    """

    _model = MODELS["compact_capsnet"]


class SignalHyperModel(_ArrayHyperModel):
    """As `ImageHyperModel`, for `signal_capsnet`. Each trial standardises on its training data.

    Examples:
        >>> import keras_tuner
        >>> hypermodel = kc.tuning.SignalHyperModel((100, 6), 4)
        >>> hypermodel.build(keras_tuner.HyperParameters()).output_shape
        (None, 4)
    """

    _model = MODELS["signal_capsnet"]


class TextHyperModel(CapsuleHyperModel):
    """As `ImageHyperModel`, for `hcapsnet`, whose `embeddings` and other options it takes.

    Examples:
        >>> import keras_tuner
        >>> hypermodel = kc.tuning.TextHyperModel(["good", "bad"], 2, max_length=40)
        >>> hypermodel.build(keras_tuner.HyperParameters()).output_shape
        (None, 2)
    """

    def __init__(
        self,
        vocabulary: Sequence[str],
        num_classes: int,
        *,
        space: Mapping[str, Any] | None = None,
        multi_label: bool = False,
        **options: Any,
    ) -> None:
        if searched := sorted({"routing", "coupling_gradient", *SIZES} & options.keys()):
            raise InputError(f"`{searched[0]}` is searched. To fix it, give it in `space`.")
        builder = partial(models.hcapsnet, vocabulary, num_classes, **options)
        super().__init__(builder, Space(MODELS["hcapsnet"], num_classes, space), multi_label)
