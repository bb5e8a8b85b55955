"""A run's answers for the sources on a command line."""

import sys
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import keras_capsules as kc
from keras_capsules_cli.inputs import Source
from keras_capsules_cli.printing import Record, print_json, print_table

# One more than a report takes, so that it can refuse them.
_MOST_TO_EXPLAIN = 101


def write_answers(
    run: kc.Run, sources: list[Source], out: Path | None, overwrite: bool, options: dict[str, Any]
) -> int:
    """Without a file, it prints CSV. Returns the number of images that could not be read."""
    if len(sources) != 1:
        raise kc.InputError("--out and --csv write one table. Give one file or folder at a time.")
    verbose = bool(out) or not sys.stdout.isatty()  # A progress bar would overwrite the rows.
    counts = run.predict_table(
        sources[0], out or sys.stdout, overwrite=overwrite, verbose=verbose, **options
    )
    summary = f"{counts['labelled']:,} of {counts['rows']:,} rows have a label"
    summary += f" and {counts['doubtful']:,} are doubtful" if "doubtful" in counts else ""
    print(f"{summary}, in {out}" if out else summary, file=sys.stderr)
    if failed := counts["failed"]:
        print(
            f"Error: {failed:,} images could not be read. The column `error` says why.",
            file=sys.stderr,
        )
    return failed


def print_answers(
    run: kc.Run, sources: list[Source], as_json: bool, options: dict[str, Any]
) -> int:
    """Returns the number of images that could not be read."""
    rows = chain.from_iterable(run.predict_rows(source, **options) for source in sources)
    first, failed = [], 0
    for record in rows:  # Nothing is printed before something has been answered.
        first.append(record)
        if "error" not in record:
            break
    if first and "error" in first[-1]:
        raise kc.InputError(first[0]["error"])

    def reporting() -> Iterator[Record]:
        nonlocal failed
        for record in chain(first, rows):
            if "error" in record:
                failed += 1
                print(f"Error: {record['error']}", file=sys.stderr)
            yield record

    if as_json:
        for record in reporting():
            print_json(record)
    else:
        print_table(reporting())
    return failed


def inputs_to_explain(run: kc.Run, sources: list[Source], options: dict[str, Any]) -> list[str]:
    """A file of texts gives its rows. Other paths go to the report as they are."""
    found: list[str] = []
    for source in sources:
        if not isinstance(source, list) and run.kind == "text":
            rows = islice(run.predict_rows(source, **options), _MOST_TO_EXPLAIN)
            found += (row["input"] for row in rows)
        else:
            found += source if isinstance(source, list) else [str(source)]
    return found
