"""NumPy behind CuPy's rule that host and device arrays never mix.

It catches a missing transfer. It says nothing about CuPy's own functions, or about speed.
"""

from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
from scipy import sparse


def inward(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array met a device array")
    if isinstance(value, list | tuple):
        return type(value)(map(inward, value))
    return value.hidden if isinstance(value, DeviceArray) else value


def outward(value):
    if isinstance(value, tuple):
        return tuple(map(outward, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def on_device(function, *arguments, **options):
    if function is np.where and not isinstance(arguments[0], DeviceArray):
        raise TypeError("the condition must be a device array")
    return outward(function(*inward(arguments), **{k: inward(v) for k, v in options.items()}))


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"
    __cuda_array_interface__ = None

    def __init__(self, hidden):
        self.hidden = hidden

    def __array__(self, *arguments, **options):
        raise TypeError("a device array was used on the host")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return on_device(getattr(ufunc, method), *arguments, **options)

    def __array_function__(self, function, types, arguments, options):
        return on_device(function, *arguments, **options)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.hidden, name)
        return partial(on_device, found) if callable(found) else outward(found)

    def get(self):
        return self.hidden.copy()


for name in "getitem", "setitem", "len", "float", "int", "bool":
    method = getattr(np.ndarray, f"__{name}__")
    setattr(DeviceArray, f"__{name}__", lambda *given, method=method: on_device(method, *given))


class DeviceCsr:
    def __init__(self, arrays, shape):
        self.hidden = sparse.csr_matrix(inward(arrays), shape=shape)

    def __matmul__(self, table):
        return on_device(self.hidden.__matmul__, table)


def imitation_modules():
    cupy = ModuleType("cupy")
    cupy.uploads = []

    def asarray(array):
        if isinstance(array, DeviceArray):
            return array
        cupy.uploads.append(np.size(array))
        return DeviceArray(np.array(array))

    def numpy_function(name):
        if name.startswith("__"):
            raise AttributeError(name)
        return partial(on_device, getattr(np, name))

    cupy.asarray, cupy.ndarray, cupy.__getattr__ = asarray, DeviceArray, numpy_function
    cupy.asnumpy = lambda array: array.get() if isinstance(array, DeviceArray) else array
    runtime = SimpleNamespace(getDeviceCount=lambda: 1, memGetInfo=lambda: (10**9, 10**9))
    cupy.cuda = SimpleNamespace(runtime=runtime)
    return {"cupy": cupy, "cupyx.scipy.sparse": SimpleNamespace(csr_matrix=DeviceCsr)}
