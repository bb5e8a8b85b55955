"""Running Python in other processes.

Importing Keras takes seconds, so a process is forked from a server that has imported it and nothing
of ours. A test of what happens during that import asks for a `fresh` interpreter instead.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_SECONDS_ALLOWED = 400
_TESTS = str(Path(__file__).parent)


def python(code, *arguments, fresh=False, **environment):
    """Runs `code` in a new process, and returns what it prints."""
    [(status, output, errors)] = together((["-c", code, *arguments], environment), fresh=fresh)
    assert status == 0, errors
    return output


def together(*commands, fresh=False):
    """Runs Python for each (arguments, environment) at once. Returns (status, output, errors)s."""
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    context = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    if can_fork:
        context.set_forkserver_preload(["keras", "sklearn.metrics", "sklearn.model_selection"])
    with tempfile.TemporaryDirectory() as folder:
        started = []
        for number, (arguments, environment) in enumerate(commands):
            line = list(map(str, arguments))
            files = [Path(folder, f"{number}.{stream}") for stream in ("out", "err")]
            variables = {**os.environ, "PYTHONPATH": _TESTS, **environment}
            if fresh:
                with files[0].open("w") as out, files[1].open("w") as err:
                    process = subprocess.Popen(
                        [sys.executable, *line], stdout=out, stderr=err, env=variables
                    )
            else:
                process = context.Process(target=_run, args=(line, variables, files))
                process.start()
            started.append((process, files))
        try:
            return [
                (_status(process), *(f.read_text() for f in files)) for process, files in started
            ]
        finally:
            for process, _ in started:
                process.kill()


def _status(process):
    if isinstance(process, subprocess.Popen):
        return process.wait(_SECONDS_ALLOWED)
    process.join(_SECONDS_ALLOWED)
    return process.exitcode


def _run(line, variables, files):
    """Does what `python LINE` would."""
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, file in enumerate(files, start=1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    assert "keras_capsules" not in sys.modules
    sys.argv = line[1:] if line[0] in ("-c", "-m") else line
    if line[0] == "-c":
        exec(line[1], {"__name__": "__main__"})
    elif line[0] == "-m":
        runpy.run_module(line[1], run_name="__main__")
    else:
        runpy.run_path(line[0], run_name="__main__")
