"""Setting up the process around the library, which changes no global setting itself."""

import gc
import importlib
import io
import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

_USER_ERROR = 2
_INTERRUPTED = 130
_OUT_OF_MEMORY = (
    "There is not enough memory. Use a smaller --image-size, --batch-size or --max-length, or "
    "fewer examples."
)


def set_environment(force_onednn: bool) -> None:
    """What TensorFlow reads as it loads. The recipes call this and `settle` too."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow would reserve nearly all of every GPU, and leave none for another process.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if force_onednn and platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow leaves oneDNN off on processors without AVX-512. It trains faster there, but
        # convolves a lone image a hundred times slower.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def settle() -> None:
    """The settings that come after TensorFlow has loaded."""
    import tensorflow as tf

    import keras_capsules as kc

    kc.reuse_memory()
    gc.freeze()  # Or each full collection would walk all that was imported.
    tf.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"


@contextmanager
def library(command: str, modules: list[str] | None, strategy: str | None) -> Iterator[None]:
    """Imports `keras_capsules` quietly, and reports a user's mistake in a line or two."""
    training = command in ("train", "tune", "compare")
    set_environment(force_onednn=training)
    is_chief = "chief" in os.environ.get("KERASTUNER_TUNER_ID", "")
    if command == "tune" and is_chief and os.environ.get("KERASTUNER_ORACLE_IP"):
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # A parallel search's chief trains nothing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A class name may not fit the locale.
    gc.disable()  # Collecting while TensorFlow loads takes a quarter of the time.
    with native_stderr_silenced():
        import tensorflow as tf

        import keras_capsules as kc
    settle()
    gc.enable()
    try:
        with native_stderr_silenced():
            if strategy == "multi-worker":
                kc.make_strategy(strategy)  # It must come before any other work.
            tf.function(lambda: tf.zeros(()), autograph=False)()  # The first graph logs once more.
        for module in modules or ():
            _import_users(module)
        yield
    except BrokenPipeError:
        raise  # The reader has left, as `head` does. Typer ends quietly.
    except (kc.InputError, OSError, ModuleNotFoundError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(_USER_ERROR) from None
    except (MemoryError, tf.errors.ResourceExhaustedError):
        print(f"Error: {_OUT_OF_MEMORY}", file=sys.stderr)
        raise typer.Exit(_USER_ERROR) from None
    except KeyboardInterrupt:
        if training:
            print("Interrupted. Finished epochs are kept, and --resume goes on.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None


def _import_users(module: str) -> None:
    """Takes a module's name, which may be of a file in the working folder, or a file's path."""
    import keras_capsules as kc

    folder, name = Path.cwd(), module
    if module.endswith(".py"):
        file = Path(module).expanduser().resolve()
        if not file.is_file():
            raise FileNotFoundError(f"There is no file {module} to --import. Check the path.")
        folder, name = file.parent, file.stem
    sys.path.insert(0, str(folder))
    try:
        importlib.import_module(name)
    except Exception as error:  # The user's code may raise anything.
        raise kc.InputError(
            f"Could not --import {module} ({type(error).__name__}: {error}). Give the path of a "
            ".py file, or the name of a module that Python can import from this folder."
        ) from None


@contextmanager
def native_stderr_silenced() -> Iterator[None]:
    """Some of TensorFlow's start-up lines ignore its log level, unless that asks for them."""
    saved = os.dup(2)
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
