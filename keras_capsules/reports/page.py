"""`kc.explain`: the plots and the highlights as one HTML file."""

import base64
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._console import say
from keras_capsules._drawing import Figure, rendered
from keras_capsules._errors import InputError, import_extra
from keras_capsules._files import check_replaceable, writing_whole
from keras_capsules.comparing import summary
from keras_capsules.comparing.comparison import Comparison, results_of
from keras_capsules.data.labels import multi_hot
from keras_capsules.reports import capsule_plots, comparison_plots
from keras_capsules.reports.attribution import Highlights, highlights_of, leading_classes
from keras_capsules.reports.input_plots import highlights_figure
from keras_capsules.reports.run_plots import confidence_figure, confusion_figure, plot_history
from keras_capsules.reports.subject import NO_EXAMPLES, Subject, report_of, subject_of
from keras_capsules.run import COMPARISON_FILE, Run, opened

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

    For a run on batches, it shows no inputs. For a comparison, it holds the scores, the leads,
    the confusion matrices, each group's accuracy and the protocol.

    Args:
        run: A run, a comparison, the folder of either, or a Keras model from raw inputs to scores.
        inputs: Up to 100 inputs to explain, as `Run.predict` takes them or as a folder of images,
            or `None` for a few labelled examples. A comparison takes `None`.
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
    if isinstance(run, str | os.PathLike):
        is_comparison = Path(run, COMPARISON_FILE).expanduser().exists()
        run = Comparison(run) if is_comparison else Run(run)
    inputs = None if isinstance(inputs, list | tuple) and not inputs else inputs
    # The browser draws the text, in fonts that have the glyphs which matplotlib's lack.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        if not isinstance(run, Comparison):
            template, content = "page.html", _of_model(run, inputs, data, class_names, options)
        elif inputs is None and data is None:
            template, content = "comparison.html", _of_comparison(run)
        else:
            raise InputError(
                "A comparison's page takes no inputs and no data. To explain those, give one of "
                f"the runs in {run.path / 'runs'}."
            )
    loader = jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template(template).render(content)
    with writing_whole(file, overwrite) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")
    return file


def _of_comparison(comparison: Comparison) -> dict[str, Any]:
    results = results_of(comparison)
    figures = {
        "paired": comparison_plots.paired_figure(results),
        "leads": comparison_plots.leads_figure(results),
    }
    confusions = comparison_plots.confusion_figures(results)
    return {
        "name": comparison.path.resolve().name,
        "title": summary.title(results),
        "table": summary.table(results),
        "verdicts": list(summary.verdicts(results)),
        "notes": summary.notes(results),
        "protocol": comparison.protocol,
        "groups": comparison_plots.group_rows(results),
        "confusions": {model: _address(figure) for model, figure in confusions.items()},
        **{name: figure and _address(figure) for name, figure in figures.items()},
    }


def _of_model(
    run: Any, inputs: Any, data: Any, class_names: Sequence[str] | None, options: dict[str, Any]
) -> dict[str, Any]:
    content: dict[str, Any] = {}
    if isinstance(run, Run):
        content = {"run": opened(run), "history": _address(plot_history(run))}
    if content and run.class_names and not run.kind and inputs is None:
        content["report"] = report_of(run, None, data)
    elif not content or run.class_names or inputs is not None or data is not None:
        content |= _content(subject_of(run, class_names, data), inputs, data, options)
    if (report := content.get("report")) and report["confusion_matrix"]:
        content["confusion"] = _address(confusion_figure(report))
    if report and "coverage" in report:
        content["confidence"] = _address(confidence_figure(report))
    content["has_data"] = data is not None
    return content | {"name": run.path.resolve().name if isinstance(run, Run) else run.name}


def _content(subject: Subject, inputs: Any, data: Any, options: dict[str, Any]) -> dict[str, Any]:
    inputs, names = (None, None) if inputs is None else subject.modality.view.listed(inputs)
    shown = None if inputs is None else subject.read(inputs, _MOST_INPUTS)
    if data is None:
        report, labelled = subject.report(None), subject.validation_examples()
    else:
        report, labelled = (found := subject.assess(data, **options)).report(), found.shown()
    content: dict[str, Any] = {"subject": subject, "report": report}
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
