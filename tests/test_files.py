import errno
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from keras_capsules import _files
from keras_capsules._files import move_in, staging, writing_whole

pytestmark = pytest.mark.quick

# The file is run by its path, since importing the package takes seconds.
WRITER = """
import pathlib, runpy, sys
with runpy.run_path(sys.argv[1])["writing_whole"](pathlib.Path(sys.argv[2])) as partial:
    partial.write_text("rows")
    print(flush=True)
    input()
"""


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


def write(file, text="new", **options):
    with writing_whole(file, **options) as partial:
        partial.write_text(text)


def writer_of(file):
    line = [sys.executable, "-c", WRITER, _files.__file__, file]
    process = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def test_what_a_killed_writer_left_goes_and_what_a_live_one_writes_stays(tmp_path):
    with writer_of(tmp_path / "live") as live, writer_of(tmp_path / "killed") as killed:
        killed.kill()
        assert killed.wait() == -signal.SIGKILL
        assert len(list(tmp_path.glob("*/killed"))) == 1
        write(tmp_path / "next")
        live.communicate(b"\n")
    assert names_in(tmp_path) == ["live", "next"]
    assert (tmp_path / "live").read_text() == "rows"


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs /proc")
def test_folders_without_a_lock_go_only_if_they_are_named_after_a_dead_process(tmp_path):
    kept = [f".partial-{os.getppid()}", ".partial-results"]
    for name in [*kept, ".partial-99999999"]:
        (tmp_path / name).mkdir()
    write(tmp_path / "next")
    assert names_in(tmp_path) == [*kept, "next"]


def test_one_folder_takes_several_stagings_at_once(tmp_path):
    with staging(tmp_path) as first:
        (first / "a").write_text("a")
        with staging(tmp_path) as second:
            assert names_in(second) == []
        move_in(first, ["a"])
    assert names_in(tmp_path) == ["a"]


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path, mode):
    (file := tmp_path / "file").touch()
    file.chmod(mode)
    (link := tmp_path / "link").symlink_to(file)
    with writing_whole(link) as partial:
        assert stat.S_IMODE(partial.parent.stat().st_mode) == 0o700
        partial.write_text("new")
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", mode)


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path, monkeypatch, has_hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    def overtaken(file):
        with writing_whole(file, overwrite=False) as partial:
            partial.write_text("late")
            write(file, "early", overwrite=False)

    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    with pytest.raises(FileExistsError, match="--overwrite"):
        overtaken(tmp_path / "file")
    assert (names_in(tmp_path), (tmp_path / "file").read_text()) == (["file"], "early")
