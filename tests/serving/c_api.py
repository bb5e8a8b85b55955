"""Runs a SavedModel through TensorFlow's C API alone, with no Python package of TensorFlow's.

Usage: c_api.py LIBRARY, with JSON on standard input: a list of [folder, input's tensor, values,
scores' tensor]. It prints each one's scores.
"""

import ctypes
import json
import sys
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

import numpy as np

FLOAT, STRING, STRING_BYTES = 1, 7, 24


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def c(name, *arguments, returns=c_void_p):
    function = getattr(library, f"TF_{name}")
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


def tensor_of(values):
    is_text = isinstance(values[0], str)
    array = np.array(values, object if is_text else "float32")
    shape = (c_int64 * array.ndim)(*array.shape)
    size = c_size_t(array.size * (STRING_BYTES if is_text else 4))
    tensor = c("AllocateTensor", STRING if is_text else FLOAT, shape, array.ndim, size)
    start = c("TensorData", tensor).value
    if not is_text:
        ctypes.memmove(start, array.ctypes.data, array.nbytes)
    for row, text in enumerate(values if is_text else ()):
        place = c_void_p(start + row * STRING_BYTES)
        c("StringInit", place)
        c("StringCopy", place, text.encode(), c_size_t(len(text.encode())))
    return tensor


def scores(folder, input_name, values, output_name):
    status, graph = c("NewStatus"), c("NewGraph")

    def check():
        assert c("GetCode", status, returns=c_int) == 0, c("Message", status, returns=c_char_p)

    def find(name):
        operation, index = name.split(":")
        return byref(Output(c("GraphOperationByName", graph, operation.encode()), int(index)))

    model = (c("NewSessionOptions"), None, folder.encode(), byref(c_char_p(b"serve")), 1)
    session = c("LoadSessionFromSavedModel", *model, graph, None, status)
    check()
    result = c_void_p()
    feeds = (find(input_name), byref(tensor_of(values)), 1)
    fetches = (find(output_name), byref(result), 1)
    c("SessionRun", session, None, *feeds, *fetches, None, 0, None, status)
    check()
    shape = [c("Dim", result, axis, returns=c_int64) for axis in range(2)]
    return np.ctypeslib.as_array(c("TensorData", result, returns=POINTER(c_float)), shape).tolist()


if __name__ == "__main__":
    library = ctypes.CDLL(sys.argv[1])
    print(json.dumps([scores(*request) for request in json.load(sys.stdin)]))
