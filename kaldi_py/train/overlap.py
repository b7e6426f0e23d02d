"""Runs an update rule beside the backward pass, which never waits for its results."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

from kaldi_py.backend.arrays import F32
from kaldi_py.nnet.components.base import Update
from kaldi_py.nnet.parameters import Parameter
from kaldi_py.train.natural_gradient import Rows

_WORKERS = 2
# Less work than this costs more to hand over than it saves.
_LEAST_PRODUCTS = 1 << 24


class Overlap:
    """Threads that share the BLAS library's cores keep them busy between products too.

    The rule must allow calls for different parameters at once, and must leave the parameters
    alone until the pass is over.
    """

    def __init__(self, rule: Update) -> None:
        self._rule = rule
        self._blas = ThreadpoolController().select(user_api="blas")
        self._cores = max((library["num_threads"] for library in self._blas.info()), default=1)
        self._pool = ThreadPoolExecutor(_WORKERS)
        self._pending: list[Future[None]] = []
        self._stack = contextlib.ExitStack()

    def __call__(self, parameter: Parameter, inputs: F32, derivs: Rows) -> None:
        is_large = len(inputs) * parameter.stored.size >= _LEAST_PRODUCTS
        if not (is_large and self._cores > 1 and isinstance(inputs, np.ndarray)):
            return self._rule(parameter, inputs, derivs)
        if not self._pending:
            self._stack.enter_context(self._blas.limit(limits=self._cores // _WORKERS))
        self._pending.append(self._pool.submit(self._work, parameter, inputs, derivs))

    @contextlib.contextmanager
    def backward_pass(self) -> Iterator[None]:
        """When the block ends, the rule has dealt with every call."""
        self._pending = []
        with self._stack:
            yield
            for future in self._pending:
                future.result()

    def _work(self, parameter: Parameter, inputs: F32, derivs: Rows) -> None:
        with np.errstate(all="ignore"):
            self._rule(parameter, inputs, derivs)
