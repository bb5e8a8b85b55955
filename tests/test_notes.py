import logging

import pytest

from keras_capsules._console import say
from keras_capsules._progress import new_bar
from processes import together

pytestmark = pytest.mark.quick


def test_a_note_is_shown_once_and_can_be_silenced(capsys, caplog, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler()])
    monkeypatch.setenv("FORCE_COLOR", "1")
    say("100% of %s")
    assert capsys.readouterr() == ("", "100% of %s\n")
    assert not new_bar().disable
    with caplog.at_level(logging.WARNING, "keras_capsules"):
        say("unwanted")
        assert new_bar().disable
    assert capsys.readouterr() == ("", "")


def test_importing_keeps_the_program_s_own_settings():
    code = """
import logging
logging.getLogger("keras_capsules").setLevel(logging.ERROR)
before = logging.root.level, list(logging.root.handlers)
from keras_capsules._console import say
assert (logging.root.level, logging.root.handlers) == before
say("unwanted")
"""
    [(status, _, errors)] = together((["-c", code], {}))
    assert (status, "unwanted" in errors) == (0, False), errors
