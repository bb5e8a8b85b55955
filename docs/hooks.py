"""What the site needs beyond Markdown: a page for each tutorial, and docstrings made on import."""

import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
import jupytext

TUTORIALS = Path(__file__).parent / "tutorials"
HOW_TO_RUN = (
    "This page is the script [{0}]({0}). Run it with `python docs/tutorials/{0}`, or "
    "[open it as a notebook](../index.md#tutorials)."
)


def tutorial_parts(script: str) -> Iterator[str]:
    """A code cell is followed by the picture that it saves, which the cell's title describes."""
    opening, *cells = jupytext.read(TUTORIALS / script).cells
    yield from (opening.source, HOW_TO_RUN.format(script))
    for cell in cells:
        yield cell.source if cell.cell_type == "markdown" else f"```python\n{cell.source}\n```"
        for picture in re.findall(r'savefig\(out / "(.+?)"', cell.source):
            yield f"![{cell.metadata['title']}]({picture})"


def define_env(env: Any) -> None:
    env.macro(lambda script: "\n\n".join(tutorial_parts(script)), "tutorial")


class FilledDocstrings(griffe.Extension):
    """`kc.train` fills in the help of its options when it is imported."""

    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        if func.docstring and "{options}" in func.docstring.value:
            filled = pkgutil.resolve_name(func.path).__doc__
            func.docstring = griffe.Docstring(filled, parent=func)
