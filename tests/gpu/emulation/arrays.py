"""A stand-in for CuPy's arrays and array functions, at least as strict as the real ones.

NumPy does the arithmetic. A function, method or keyword exists only if the real CuPy has it, and
host arrays are refused wherever CuPy refuses them.
"""

import collections
import functools
import inspect
import operator
import os
import sys
import threading
import weakref

import cupy as real
import numpy as np

# CuPy must read a value back to know the size of these results, or cuSOLVER waits.
_WAITING = {"bincount", "nonzero", "flatnonzero", "argwhere", "unique", "compress", "extract"}
_WAITING |= {"histogram", "isin", "eigh", "eigvalsh", "svd", "setdiff1d", "delete"}
_ONLY_ALLOCATING = {"empty", "empty_like"}
_UFUNC_KEYWORDS = {"out", "dtype", "casting"}
_TRANSPOSED_RESULTS = {"qr", "eigh"}


class Machine(threading.local):
    """The pretended machine. As in CUDA, each thread has its own current GPU."""

    gpus = 1
    busy = ()
    memory = 1 << 34
    used = peak = 0
    counts = collections.Counter()  # noqa: RUF012
    """Maps (what happened, the place in the product that caused it) to how often."""
    lock = threading.RLock()
    allocator = None
    current = 0


machine = Machine()


def count(event, amount=1):
    frame = sys._getframe(1)
    while frame and not _is_caller(frame.f_code.co_filename):
        frame = frame.f_back
    place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
    with Machine.lock:
        Machine.counts[event, place] += amount


@functools.cache
def _is_caller(filename):
    plumbing = "cuda.py", "device.py", "kernel.py", "arrays.py", "blas.py"
    return "/kaldi_py/" in filename and os.path.basename(filename) not in plumbing


def reserve(size):
    if Machine.used + size > Machine.memory:
        raise real.cuda.memory.OutOfMemoryError(size, Machine.used)


def _account(size):
    with Machine.lock:
        Machine.used += size
        Machine.peak = max(Machine.peak, Machine.used)


_owners = weakref.WeakValueDictionary()


def _owner(array):
    return base if isinstance(base := getattr(array, "base", None), np.ndarray) else array


def wrap(value):
    """Put a NumPy result on the device. Scalars become 0-dimensional arrays, as in CuPy."""
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(wrap, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    value = np.asarray(value)
    if value.dtype.kind not in "biuf":
        raise TypeError(f"Unsupported dtype {value.dtype}")
    owner = _owner(value)
    if _owners.get(id(owner)) is not owner:
        (Machine.allocator or reserve)(owner.nbytes)
        _owners[id(owner)] = owner
        _account(owner.nbytes)
        weakref.finalize(owner, _account, -owner.nbytes)
    return ndarray(value)


def unwrap(value):
    if isinstance(value, ndarray):
        if value._gpu != machine.current:
            raise ValueError(f"The array is on GPU {value._gpu}, not on GPU {machine.current}")
        return value._data
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}: a host array among device arrays")
    if isinstance(value, tuple | list):
        return type(value)(map(unwrap, value))
    return value


def poison(array):
    """Fill memory whose content is undefined with NaN or with large integers."""
    array[...] = {"f": np.nan, "b": True}.get(array.dtype.kind) or np.iinfo(array.dtype).max // 2
    return array


def _apply(name, function, args, kwargs):
    """Run a NumPy function as one piece of work on the device."""
    with np.errstate(all="ignore"):
        plain = unwrap(args)
        result = function(*plain, **{key: unwrap(value) for key, value in kwargs.items()})
    if name in _ONLY_ALLOCATING:
        return wrap(poison(result))
    if name in _WAITING or (name == "where" and len(args) == 1):
        count("waits")
    if name == "repeat" and np.ndim(plain[1] if len(plain) > 1 else unwrap(kwargs["repeats"])):
        count("waits")
    if name in _TRANSPOSED_RESULTS:
        result = tuple(map(np.asfortranarray, result))
    first = plain[0] if plain and "out" not in kwargs else None
    if not (isinstance(first, np.ndarray) and _owner(result) is _owner(first)):
        count("operations")
    return kwargs["out"] if isinstance(kwargs.get("out"), ndarray) else wrap(result)


@functools.cache
def _keywords(function):
    """Return the keywords that a real function takes, or None if it takes any."""
    try:
        declared = str(inspect.signature(function))
    except ValueError:
        declared = (function.__doc__ or "").partition("\n")[0]
    return None if "**" in declared or "(" not in declared else declared


def _like(name, original, function):
    def call(*args, **kwargs):
        for key in kwargs:
            if (declared := _keywords(original)) and key not in declared:
                raise TypeError(f"CuPy's {name}() has no keyword {key}")
        return _apply(name, function, args, kwargs)

    return call


class Ufunc:
    def __init__(self, name):
        self._name, self._numpy = name, getattr(np, name)

    def __call__(self, *args, **kwargs):
        if unknown := kwargs.keys() - _UFUNC_KEYWORDS:
            raise TypeError(f"Wrong arguments {unknown}")
        if len(args) > self._numpy.nin:
            args, kwargs = args[:-1], kwargs | {"out": args[-1]}
        _check_operands(args)
        return _apply(self._name, self._numpy, args, kwargs)

    def __getattr__(self, method):
        allowed = {
            "at": ("add", "subtract", "maximum", "minimum"),
            "reduce": ("add", "multiply"),
            "accumulate": ("add", "multiply"),
            "reduceat": ("add",),
        }
        if method != "outer" and self._name not in allowed.get(method, ()):
            raise NotImplementedError(f"`cupy_{self._name}.{method}` is not supported yet")
        return lambda *args, **kwargs: _apply(method, getattr(self._numpy, method), args, kwargs)


def _check_operands(operands):
    if any(isinstance(operand, tuple | list) for operand in operands):
        raise TypeError("Unsupported type: a list or a tuple as an operand")


def counterpart(name, original, numpy_module):
    """Return the stand-in for something that the real module has."""
    if isinstance(original, real.ufunc):
        return Ufunc(name)
    if isinstance(original, type) or not callable(original):
        return getattr(numpy_module, name)
    if name in ("result_type", "ndim", "shape", "size", "issubdtype"):
        return lambda *args: getattr(np, name)(*unwrap(args))
    return _like(name, original, getattr(numpy_module, name))


def upload(value, dtype=None, order=None):
    host = np.array(value, dtype, order=order or "K")
    count("uploads" if host.ndim else "operations")
    count("bytes up", host.nbytes)
    return wrap(host)


def array(value, dtype=None, order=None, *, copy=True):
    if isinstance(value, tuple | list) and value and isinstance(value[0], ndarray):
        return _apply("array", np.array, (value, dtype), {})
    if not isinstance(value, ndarray):
        return upload(value, dtype, order)
    return _apply("array", np.array, (value, dtype), {"order": order or "K", "copy": copy or None})


def _index(key):
    """CuPy uploads a host index by itself, and waits to learn how much a mask selects."""
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    if isinstance(key, np.ndarray | list):
        key = upload(key)
    if isinstance(key, ndarray) and key.dtype == bool:
        count("waits")
    return unwrap(key)


class ndarray:
    __slots__ = "__weakref__", "_data", "_gpu"
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, data):
        self._data, self._gpu = data, machine.current

    def __getattr__(self, name):
        if name.startswith("_") or name in ("data", "base", "flat"):
            raise AttributeError(name)
        original, value = getattr(real.ndarray, name), getattr(self._data, name)
        if not callable(value):
            return wrap(value)
        return functools.partial(_like(name, original, getattr(np.ndarray, name)), self)

    def get(self, stream=None, order="C", out=None, blocking=True):
        count("downloads")
        count("bytes down", self.nbytes)
        if out is None:
            count("waits")
            return unwrap(self).copy(order)
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        values = unwrap(self).copy()
        poison(out)
        stream = stream or sys.modules["cupy"].cuda.get_current_stream()
        stream.queue(lambda: np.copyto(out, values))
        if blocking:
            stream.synchronize()
        return out

    def set(self, arr, stream=None):
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype)
        count("uploads")
        count("bytes up", arr.nbytes)
        stream = stream or sys.modules["cupy"].cuda.get_current_stream()
        stream.write(unwrap(self), arr)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        function = getattr(sys.modules["cupy"], ufunc.__name__)
        kwargs |= {"out": kwargs["out"][0]} if "out" in kwargs else {}
        return getattr(function, method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        path = [*function.__module__.split(".")[1:], function.__name__]
        return functools.reduce(getattr, path, sys.modules["cupy"])(*args, **kwargs)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        key = _index(key)
        key = key if isinstance(key, tuple) else (key,)
        # An element is a view in CuPy, and the Ellipsis makes it one here.
        key += (...,) * all(part is not ... for part in key)
        return _apply("getitem", lambda data: data[key], (self,), {})

    def __setitem__(self, key, value):
        _check_operands([value])
        key, value = _index(key), unwrap(value)
        if isinstance(value, np.ndarray) and np.shares_memory(target := self._data[key], value):
            assert target.__array_interface__ == value.__array_interface__, "overlapping copy"
        else:
            count("operations")
            unwrap(self)[key] = value

    def __deepcopy__(self, memo):
        return self.copy()

    def __copy__(self):
        return self.copy()


def _add_methods():
    def on_host(name):
        return lambda self, *args: getattr(self.get(), name)(*args)

    def arithmetic(function, reflected=False):
        def method(*operands):
            _check_operands(operands)
            if any(operand is None for operand in operands):
                return NotImplemented
            return _apply("operator", function, operands[::-1] if reflected else operands, {})

        return method

    def in_place(function):
        def method(self, other):
            arithmetic(function)(self, other)
            count("operations")
            return self

        return method

    conversions = "__int__ __float__ __bool__ __repr__ __str__ __format__ item tolist tobytes"
    for name in conversions.split():
        setattr(ndarray, name, on_host(name))
    for name in ["neg", "pos", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"]:
        setattr(ndarray, f"__{name}__", arithmetic(getattr(operator, f"__{name}__")))
    binary = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"
    for name in binary.split():
        function = getattr(operator, f"__{name}__")
        setattr(ndarray, f"__{name}__", arithmetic(function))
        setattr(ndarray, f"__r{name}__", arithmetic(function, reflected=True))
        if name != "matmul":
            setattr(ndarray, f"__i{name}__", in_place(getattr(operator, f"__i{name}__")))


_add_methods()
