"""Whether TF Serving can join an export's requests into batches."""

from keras_capsules.serving.servable import Servable


def batching_advice(servable: Servable) -> str | None:
    """`None` if it can. The server pads no request in a way that leaves the answer as it was."""
    specs, trials = servable.plain.specs, servable.plain.trials
    if names := [spec.name for spec in specs if None in spec.shape.as_list()[1:]]:
        way = "sends the same sizes"
        if "padded" in servable.signatures:
            way = "uses the signature `padded`, and fills its signals to one agreed length"
        return (
            f"`{names[0]}` may differ in size between requests, which then fail if they are "
            f"batched. Serve this export without --enable_batching, unless every client {way}. Do "
            "not set `pad_variable_length_inputs`, which changes the answers."
        )
    for inputs, outputs in trials:
        for name, y in outputs.items():
            if y.shape[:1] != inputs[specs[0].name].shape[:1]:
                return (
                    f"`{name}` has no row for each input, so a server cannot divide it among "
                    "requests. Serve this export without --enable_batching."
                )
    return None
