"""Trains capsules on a frozen pretrained backbone, then fine-tunes its last layers.

The backbone is a class of keras.applications, or a KerasHub preset such as
hf://timm/resnet18.a1_in1k, which needs keras-hub and safetensors. Its weights are downloaded.
Run the same command again to resume.
"""

import argparse
from pathlib import Path

import keras

import keras_capsules as kc


def load_backbone(name: str, size: int) -> tuple[keras.Model, str]:
    """Returns the model, and the scaling that it expects."""
    if "://" not in name:
        return getattr(keras.applications, name)(
            include_top=False, input_shape=(size, size, 3)
        ), "auto"
    import keras_hub

    return keras_hub.models.Backbone.from_preset(name), "imagenet"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="images, as for keras-capsules train")
    parser.add_argument("--out", type=Path, default="runs/pretrained")
    parser.add_argument("--backbone", default="EfficientNetV2B0", help="default: %(default)s")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=5, help="of each stage (default: 5)")
    parser.add_argument("--fine-tune", type=int, default=20, help="layers (default: 20)")
    args = parser.parse_args()
    kc.reuse_memory()

    keras.utils.set_random_seed(0)
    data = kc.data.load(args.source, image_size=args.image_size)
    backbone, scaling = load_backbone(args.backbone, args.image_size)
    run = None
    for stage, layers, rate in [("frozen", 0, 4e-3), ("fine-tuned", args.fine_tune, 3e-4)]:
        model = kc.models.backbone_capsnet(
            backbone,
            len(data.class_names),
            input_shape=data.train.inputs.shape[1:],
            scaling=scaling,
            fine_tune=layers,
        )
        if run is not None:
            for name in ("primary_capsules", "class_capsules"):
                model.get_layer(name).set_weights(run.model.get_layer(name).get_weights())
        run = kc.train(
            data, args.out / stage, model=model, epochs=args.epochs, learning_rate=rate, resume=True
        )
        for split, report in run.reports.items():
            print(f"{stage}: {split} accuracy {report['accuracy']:.2%}", flush=True)


if __name__ == "__main__":
    main()
