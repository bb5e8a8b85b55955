"""What the site needs beyond Markdown: a page for each tutorial, and a readable reference."""

import inspect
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


class AsUsersSeeIt(griffe.Extension):
    """Mends what reading the source, without running it, would show."""

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        # `kc.train` fills in the help of its options when it is imported.
        if func.docstring and "{options}" in func.docstring.value:
            func.docstring.value = inspect.getdoc(pkgutil.resolve_name(func.path)) or ""
        # A default that is a private constant shows as its value.
        for parameter in func.parameters:
            if isinstance(default := parameter.default, griffe.ExprName) and default.name.isupper():
                parameter.default = func.module[default.name].value
