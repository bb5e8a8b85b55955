"""Reading `TF_CONFIG`, and waiting for other processes, which TensorFlow would do for ever."""

import json
import os
import re
import socket
import time
from collections.abc import Iterable

from keras_capsules._errors import InputError

_WAIT_VARIABLE = "KERAS_CAPSULES_WAIT_SECONDS"
_DEFAULT_WAIT_SECONDS = "60"
_ROLES = ("chief", "worker")
_EXAMPLE = (
    '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'
)


def meet_workers() -> None:
    """Returns once every process that `TF_CONFIG` lists has started."""
    own, addresses = read_tf_config()
    # It answers the others until TensorFlow takes the port over.
    with listening(own):
        wait_for(address for address in addresses if address != own)


def listening(address: str, interface: str = "") -> socket.socket:
    try:
        return socket.create_server((interface, _split(address)[1]), backlog=socket.SOMAXCONN)
    except OSError as error:
        raise OSError(
            f"This process is given {address}, but cannot listen there ({error.strerror}). Give "
            "each process a free port of its own, at an IPv4 address of its machine."
        ) from None


def read_tf_config() -> tuple[str, list[str]]:
    """Returns (this process's address, every process's)."""

    def malformed(cause: str) -> InputError:
        return InputError(f"TF_CONFIG {cause}. Set it in each process, like: {_EXAMPLE}")

    if not (text := os.environ.get("TF_CONFIG")):
        raise malformed("is not set, and the multi-worker strategy needs it")
    try:
        config = json.loads(text)
        cluster, role, index = config["cluster"], config["task"]["type"], config["task"]["index"]
        addresses = [address for name in cluster for address in cluster[name]]
    except ValueError as error:
        raise malformed(f"is not JSON ({error})") from None
    except (KeyError, TypeError):
        raise malformed("must hold a cluster, and a task with a type and an index") from None
    if not isinstance(cluster, dict) or not set(cluster) <= set(_ROLES):
        raise malformed("may list only a chief and workers in its cluster")
    if not all(re.fullmatch(r"\S+:\d+", str(a)) and 0 < _split(a)[1] < 2**16 for a in addresses):
        raise malformed("must give each role a list of HOST:PORT addresses")
    if len(set(addresses)) < len(addresses) or len(cluster.get("chief", ())) > 1:
        raise malformed("must list each address once, and at most one chief")
    if role not in _ROLES or type(index) is not int or not 0 <= index < len(cluster.get(role, ())):
        raise malformed(f"makes this process {role!r} {index!r}, which its cluster does not list")
    return cluster[role][index], addresses


def wait_for(addresses: Iterable[str]) -> None:
    text = os.environ.get(_WAIT_VARIABLE, _DEFAULT_WAIT_SECONDS)
    if not text.isdecimal():
        raise InputError(f"{_WAIT_VARIABLE} must be a whole number of seconds. Received: {text!r}")
    deadline = time.monotonic() + int(text)
    for address in addresses:
        while not _answers(address):
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"No process answered at {address} within {text} s. Start the chief and every "
                    f"worker, check the address, or set {_WAIT_VARIABLE} to wait longer."
                )
            time.sleep(0.2)


def _answers(address: str) -> bool:
    try:
        socket.create_connection(_split(address), timeout=2).close()
    except OSError:
        return False
    return True


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
