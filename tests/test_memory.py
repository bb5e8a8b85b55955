import platform

import pytest

import keras_capsules as kc
from processes import python

pytestmark = pytest.mark.quick


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_reused_without_faulting_it_in_again():
    code = """
import resource, keras_capsules as kc
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 2**27
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
faults()
plain = faults()
kc.reuse_memory()
faults()
print(plain, faults())
"""
    plain, reusing = map(int, python(code).split())
    assert reusing < plain / 10


def test_it_does_nothing_without_glibc(monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("", ""))
    monkeypatch.setattr("ctypes.CDLL", lambda _: pytest.fail("It loaded the C library."))
    assert kc.reuse_memory() is None
