"""`kc.explain`: the plots and the highlights as one HTML file."""

import base64
import os
import warnings
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._console import say
from keras_capsules._drawing import Figure, rendered
from keras_capsules._errors import InputError, import_extra
from keras_capsules._files import check_replaceable, writing_whole
from keras_capsules.data.labels import multi_hot
from keras_capsules.reports import capsule_plots
from keras_capsules.reports.attribution import Highlights, highlights_of, leading_classes
from keras_capsules.reports.input_plots import highlights_figure
from keras_capsules.reports.run_plots import confidence_figure, confusion_figure, plot_history
from keras_capsules.reports.subject import NO_EXAMPLES, Subject, subject_of
from keras_capsules.run import Run, opened

_MOST_INPUTS = 100
_MOST_BARS = 5
_END_OF_TITLE = b": what the capsules learnt</title>"
_MOST_TRUE_CLASSES = 3


def explain(
    run: Any,
    inputs: Any,
    out: str | os.PathLike[str],
    *,
    data: Any = None,
    class_names: Sequence[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Writes a report on a model as one HTML file that fetches nothing, and returns its path.

    For a run on batches, it holds the metrics and the training curves alone.

    Args:
        run: A run, its folder, or a Keras model from raw inputs to scores.
        inputs: Up to 100 inputs to explain, as `Run.predict` takes them or as a folder of images,
            or `None` for a few labelled examples.
        out: The file. An earlier report there is replaced.
        data: Labelled examples, as `Run.evaluate` takes them, for the confusion matrix and the
            mistakes. The default is the run's validation data, read from its source again.
        class_names: For a bare model.
        overwrite: Replace `out` even if it is no report.
        **options: How to read `data`, as in `Run.evaluate`.

    Examples:
        >>> kc.explain("saved_models/trec", ["Who wrote Hamlet?"], "report.html").name
        'report.html'
    """
    jinja2 = import_extra("jinja2", "reports", "Writing a report")
    matplotlib = import_extra("matplotlib", "reports", "Writing a report")
    file = Path(out).expanduser()
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page, so its name must end in .html. Received: {out}")
    overwrite = overwrite or (file.is_file() and _END_OF_TITLE in file.read_bytes())
    check_replaceable(file, overwrite)
    if data is None and (given := [name for name, value in options.items() if value is not None]):
        raise InputError(f"`{given[0]}` says how to read `data` (--data). Give that too.")
    run = Run(run) if isinstance(run, str | os.PathLike) else run
    inputs = None if isinstance(inputs, list | tuple) and not inputs else inputs
    # The browser draws the text, in fonts that have the glyphs which matplotlib's lack.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        content: dict[str, Any] = {}
        if isinstance(run, Run):
            content = {"run": opened(run), "history": _address(plot_history(run))}
        if not content or run.class_names or inputs is not None or data is not None:
            content |= _content(subject_of(run, class_names, data), inputs, data, options)
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(template).render(content)
    with writing_whole(file, overwrite) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")
    return file


def _content(subject: Subject, inputs: Any, data: Any, options: dict[str, Any]) -> dict[str, Any]:
    inputs, names = (None, None) if inputs is None else subject.modality.view.listed(inputs)
    shown = None if inputs is None else subject.read(inputs, _MOST_INPUTS)
    if data is None:
        report, labelled = subject.report(None), subject.validation_examples()
    else:
        report, labelled = (found := subject.assess(data, **options)).report(), found.shown()
    content: dict[str, Any] = {"subject": subject, "report": report, "has_data": data is not None}
    if shown is not None:
        content["inputs"] = _cards(subject, shown, captions=names)
    if labelled is None:
        say(content.setdefault("no_examples", NO_EXAMPLES))
    else:
        x = subject.fitted(labelled.inputs)
        truths = multi_hot(labelled.labels, len(subject.class_names))
        wrong, right = slice(labelled.mistakes), slice(labelled.mistakes, None)
        judged = subject.validated if data is None else subject
        content["mistakes"] = _cards(judged, x[wrong], truths[wrong])
        if shown is None:
            content["examples"] = _cards(judged, x[right], truths[right])
            shown = np.roll(x, -labelled.mistakes, axis=0)[:8]
    if report and report["confusion_matrix"]:
        content["confusion"] = _address(confusion_figure(report))
    if report and "coverage" in report:
        content["confidence"] = _address(confidence_figure(report))
    if subject.decoder is not None and shown is not None:
        images = shown[: capsule_plots.MOST_RECONSTRUCTIONS].round().astype("uint8")
        content["reconstructions"] = _address(capsule_plots.plot_reconstructions(subject, images))
        content["dimensions"] = _address(capsule_plots.plot_dimensions(subject, images[:1]))
    if capsule_plots.hyperplane_layer(subject):
        content["normals"] = _address(capsule_plots.plot_normals(subject))
    return content


def _cards(
    subject: Subject,
    inputs: np.ndarray,
    truths: np.ndarray | None = None,
    captions: list[str] | None = None,
) -> list[dict[str, Any]]:
    if not len(inputs):
        return []
    names, all_scores = np.array(subject.class_names, object), subject.scores(inputs)
    decisions = multi_hot(subject.decision.labels(all_scores), len(names))
    if (blank := subject.modality.is_blank(inputs)) is not None:
        decisions[blank.numpy()] = 0
    captions = captions or subject.modality.view.captions(inputs)
    cards = []
    for row, scores in enumerate(all_scores):
        true = [] if truths is None else np.flatnonzero(truths[row]).tolist()
        card = {
            "caption": captions and captions[row],
            "predicted": names[decisions[row] == 1].tolist(),
            "true": None if truths is None else names[true].tolist(),
            "bars": [(names[j], scores[j]) for j in np.argsort(-scores)[:_MOST_BARS]],
        }
        classes = list(dict.fromkeys(leading_classes(scores) + true[:_MOST_TRUE_CLASSES]))
        try:
            card |= _shown(subject, highlights_of(subject, inputs[row : row + 1], scores, classes))
        except InputError as error:  # The rest of the page still holds for such a model.
            card["no_highlights"] = str(error)
        cards.append(card)
    return cards


def _shown(subject: Subject, found: Highlights) -> dict[str, Any]:
    if not subject.modality.view.parts_are_words:
        return {"figure": _address(highlights_figure(subject, found))}
    strengths = found.shares / np.abs(found.shares).max(initial=1e-12)
    words = (list(zip(found.parts, row.tolist(), strict=True)) for row in strengths)
    return {"lines": list(zip(found.labels, words, strict=True))}


def _address(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(rendered(figure, 'svg')).decode()}"
