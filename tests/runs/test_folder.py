"""No failed write loses what was stored."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import keras
import pytest

import keras_capsules as kc
from keras_capsules.tasks import run_folder
from support import (
    assert_close,
    contents,
    record_of,
    stripe_data,
    tiny_image_model,
    train_tiny,
)


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_overwriting_on_a_full_disk_keeps_the_old_run(image_run, tmp_path, monkeypatch):
    shutil.copytree(image_run.path, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(keras.Model, "save", lambda *_: no_space())
    with pytest.raises(OSError, match=r"No space.*intact"):
        kc.train(stripe_data(), tmp_path, epochs=1, batch_size=72, overwrite=True, verbose=False)
    assert contents(tmp_path) == contents(image_run.path)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_replacement_cut_short_at_any_move_leaves_one_whole_run(tmp_path, monkeypatch, is_killed):
    old = dict.fromkeys(["checkpoint.npz", "model.keras", "specimens.npz", "run.json"], b"old")
    new = dict.fromkeys(["checkpoint.npz", "model.keras", "decoder.keras", "run.json"], b"new")

    def fill(path, files):
        path.mkdir(exist_ok=True)
        for name, content in files.items():
            (path / name).write_bytes(content)

    def outcome(moves_allowed):
        folder, moves = run_folder(tmp_path / str(moves_allowed)), []
        fill(folder.path, old)

        def move(source, target):
            moves.append(source)
            # A killed process cannot tidy up either.
            if len(moves) > moves_allowed and (is_killed or len(moves) == moves_allowed + 1):
                no_space()
            return os.replace(source, target)  # noqa: PTH105

        with monkeypatch.context() as disk, suppress(OSError):
            disk.setattr(Path, "rename", move)
            disk.setattr(Path, "replace", move)
            with folder.replacing() as staged:
                fill(staged.path, new)
        if is_killed:
            folder.recover_if_idle()
        assert [entry.name for entry in folder.path.glob(".*") if entry.is_dir()] == []
        return contents(folder.path)

    assert list(map(outcome, range(10))) == [old] * 9 + [new]


@pytest.mark.quick
def test_a_second_process_is_refused(tmp_path):
    holder = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): input('held\\n')"
    line = [sys.executable, "-c", holder, tmp_path / ".lock"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(FileExistsError, match="Another process is training"):
            train_tiny(tmp_path, resume=True)
        other.kill()
    assert len(train_tiny(tmp_path, epochs=1, tensorboard=True).history) == 1
    assert list((tmp_path / "tensorboard" / "validation").glob("events.*"))


def test_overwriting_replaces_only_the_run(image_run, tmp_path):
    shutil.copytree(image_run.path, tmp_path, dirs_exist_ok=True)
    (tmp_path / "notes.txt").write_text("mine")
    model = tiny_image_model()
    model.compile(keras.optimizers.SGD(0.0), kc.losses.MarginLoss())
    before = model.layers[-2].kernel.numpy()
    run = train_tiny(tmp_path, model=model, epochs=1, overwrite=True)
    assert_close(run.model.layers[-2].kernel, before, 0)  # It kept the compiled optimiser.
    assert record_of(tmp_path)["settings"]["learning_rate"] == 0
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_no_file_of_the_users_is_replaced_unasked_and_a_replaced_one_keeps_its_mode(
    image_run, tmp_path
):
    data = stripe_data()
    for name, write in {
        "history.csv": lambda out: train_tiny(out, resume=True),
        "leaderboard.csv": lambda out: kc.tune(data, out, trials=1),
        "model.keras": lambda out: kc.tune(data, out, trials=1, resume=True),
        "index.html": lambda out: kc.explain(image_run, None, out / "index.html"),
    }.items():
        (folder := tmp_path / name).mkdir()
        (folder / name).write_text("mine")
        with pytest.raises(FileExistsError, match=name):
            write(folder)
        assert contents(folder) == {name: b"mine"}
    run = shutil.copytree(image_run.path, tmp_path / "run")
    (run / "model.keras").chmod(0o600)
    train_tiny(run, epochs=1, overwrite=True)
    assert (run / "model.keras").stat().st_mode & 0o777 == 0o600
