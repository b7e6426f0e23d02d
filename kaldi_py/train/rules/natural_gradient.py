"""Natural gradient: multiplies one side of a layer's gradient by an inverse Fisher estimate.

The method is that of Povey, Zhang and Khudanpur, "Parallel training of DNNs with natural gradient
and parameter averaging". A layer's inputs and its output derivatives each have their own estimate.
"""

import functools
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, F64, Array, array_module
from kaldi_py.backend.blas import add_product
from kaldi_py.backend.device import device_of, to_host_later
from kaldi_py.backend.kernel import block_sum, kernel, lane, lanes
from kaldi_py.backend.sparse import ImplicitRows
from kaldi_py.nnet.parameters import OnlineFisher

Rows: TypeAlias = "F32 | ImplicitRows"
_Spectrum: TypeAlias = tuple[np.ndarray, np.ndarray, float]

_SMALLEST_VARIANCE = 1e-10
_SMALLEST_RATIO = 5e-4
_MAX_FORGETTING = 0.9
_EAGER_REFRESHES = 10
_WARM_UP_PASSES = 3
# Beyond this spread of squared eigenvalues, float32 products no longer give orthogonal columns.
_MAX_CONDITION = 1e9


@dataclass(frozen=True)
class Directions:
    """Preconditioned rows: rows - along @ basis.T, where the product is optional.

    They are still to be scaled back to the Frobenius norm that they had before.
    """

    rows: Rows
    before: F64
    """Each row's squared norm before preconditioning, as `after` is since."""
    after: F64
    along: F32 | None = None
    basis: F32 | None = None


@dataclass(frozen=True)
class _Estimate:
    """Fisher = axes @ diag(excess) @ axes.T + floor * I, where the axes are orthonormal."""

    excess: np.ndarray
    floor: float
    shrink: np.ndarray
    """The share of a row's part along each axis that preconditioning removes."""
    basis: F32
    """The axes times the square roots of `shrink`: (dim, rank)."""
    lost: F64
    """A row x loses (x @ basis)**2 @ lost of its squared norm."""
    to_axes: F32
    """basis * to_axes gives the axes."""
    to_image: F32
    """basis * to_image gives Fisher @ axes."""


class OnlinePreconditioner:
    """Workers share it without waiting: each reads one whole estimate, and one refreshes it."""

    def __init__(self, settings: OnlineFisher, rank: int) -> None:
        self._settings, self._rank = settings, rank
        self._estimate: _Estimate | None = None
        self._pending: Callable[[], _Estimate] | None = None
        self._refreshing = threading.Lock()
        self._refreshes = self._skipped = 0

    def __call__(self, rows: Rows, count: int) -> Directions:
        """Precondition `rows`, in place if dense. Zero rows that were left out are in `count`."""
        if rows.shape[1] == 1:
            return _unchanged(rows)
        estimate = self._current(rows, count)
        along = _times(rows, estimate.basis)
        due = (
            self._refreshes < _EAGER_REFRESHES or self._skipped >= self._settings.update_period - 1
        )
        if due and self._refreshing.acquire(blocking=False):
            try:
                if self._estimate is estimate and not self._pending:
                    self._refresh(estimate, rows, along, count)
                    self._refreshes, self._skipped = self._refreshes + 1, 0
            finally:
                self._refreshing.release()
        else:
            self._skipped += 1

        xp = array_module(along)
        if isinstance(rows, ImplicitRows):
            lost = xp.square(along, dtype=np.float64) @ estimate.lost
            before = rows.squared_row_norms()
            return Directions(rows, before, xp.maximum(before - lost, 0), along, estimate.basis)
        add_product(rows, along, estimate.basis.T, -1.0)
        before, after = xp.empty(len(rows), np.float64), xp.empty(len(rows), np.float64)
        _norms_before_and_after(
            len(rows), rows, rows.shape[1], along, along.shape[1], estimate.lost, before, after
        )
        return Directions(rows, before, after)

    def _warm_up_passes(self, count: int, rank: int) -> int:
        return _WARM_UP_PASSES

    def _share_of_new(self, count: int) -> float:
        return min(_MAX_FORGETTING, -math.expm1(-count / self._settings.num_samples_history))

    def _current(self, rows: Rows, count: int) -> _Estimate:
        if finish := self._pending:
            with self._refreshing:
                if self._pending is finish:
                    self._estimate, self._pending = finish(), None
        return self._estimate or self._start(rows, count)

    def _refresh(self, old: _Estimate, rows: Rows, along: F32, count: int) -> None:
        """On a GPU the new estimate is left to the next call, so that this one need not wait."""
        finish = self._iterate(old, rows, along, count)
        if device_of(along).is_gpu:
            self._pending = finish
        else:
            self._estimate = finish()

    def _start(self, rows: Rows, count: int) -> _Estimate:
        with self._refreshing:
            if not self._estimate:
                xp = array_module(squared_row_norms(rows))
                dim = rows.shape[1]
                rank = min(self._rank, dim - 1)
                # Interleaved combs. The taller first tooth keeps the all-ones vector, along which
                # a softmax's derivative is zero, out of their span.
                axes = np.zeros((dim, rank), np.float32)
                axes[np.arange(dim), np.arange(dim) % rank] = 1 + 0.1 * (np.arange(dim) < rank)
                axes /= np.linalg.norm(axes, axis=0)
                excess = np.full(rank, _SMALLEST_VARIANCE)
                estimate = self._assemble(
                    xp.asarray(axes), np.eye(rank), excess, _SMALLEST_VARIANCE
                )
                for _ in range(self._warm_up_passes(count, rank)):
                    estimate = self._iterate(estimate, rows, _times(rows, estimate.basis), count)()
                self._estimate = estimate
            return self._estimate

    def _iterate(
        self, old: _Estimate, rows: Rows, along: F32, count: int
    ) -> Callable[[], _Estimate]:
        """Take one subspace iteration towards a blend of the old estimate and these rows.

        The function returned gives the new estimate.
        """
        new = self._share_of_new(count)
        # image = blend @ axes
        image = old.basis * ((1 - new) * old.to_image)
        add_transposed_product(image, rows, along * old.to_axes, new / count)
        precise = image.astype(np.float64)
        energy = squared_row_norms(rows).sum(keepdims=True) / count
        sums = to_host_later(
            array_module(along).concatenate([(precise.T @ precise).ravel(), energy])
        )
        decompose: Callable[[], _Spectrum] = functools.partial(_spectrum, sums)
        if device_of(along).is_gpu:
            decompose = _helpers().submit(decompose).result
        return lambda: self._diagonalised(old, image, decompose(), new)

    def _diagonalised(
        self, old: _Estimate, image: F32, spectrum: _Spectrum, new: float
    ) -> _Estimate:
        xp, (dim, rank), (squares, rotation, energy) = array_module(image), image.shape, spectrum
        variances = np.sqrt(np.maximum(squares, ((1 - new) * old.floor) ** 2))

        trace = new * energy + (1 - new) * (dim * old.floor + old.excess.sum())
        floor = (trace - variances.sum()) / (dim - rank)
        least = max(_SMALLEST_VARIANCE, _SMALLEST_RATIO * variances[0])
        excess, floor = np.maximum(variances - floor, least), max(floor, least)
        if squares[0] < _MAX_CONDITION * squares[-1]:
            return self._assemble(image, rotation / np.sqrt(squares), excess, floor)
        axes = xp.linalg.qr(image @ xp.asarray(rotation / variances))[0].astype(np.float32)
        return self._assemble(axes, np.eye(rank), excess, floor)

    def _assemble(
        self, span: F32, to_axes: np.ndarray, excess: np.ndarray, floor: float
    ) -> _Estimate:
        """Make the estimate whose axes are span @ to_axes."""
        alpha = self._settings.alpha
        shrink = excess / (excess + floor * (1 + alpha) + alpha * excess.sum() / len(span))
        root = np.sqrt(shrink)
        factors = to_axes * root, 1 / root, (excess + floor) / root
        lost, to_basis, *columns = device_of(span).upload(
            [2 - shrink, *(factor.astype(np.float32) for factor in factors)]
        )
        return _Estimate(excess, floor, shrink, span @ to_basis, lost, *columns)


class MinibatchPreconditioner:
    """Each row is multiplied by the smoothed inverse scatter of the minibatch's other rows."""

    def __init__(self, alpha: float) -> None:
        self._alpha = alpha

    def __call__(self, rows: Rows, count: int) -> Directions:
        x = rows.to_dense() if isinstance(rows, ImplicitRows) else rows
        xp, (height, dim) = array_module(x), x.shape
        if count == 1:
            return _unchanged(x)
        before = squared_row_norms(x)
        # Scaled so that the smoothing term is the identity.
        energy = xp.maximum(before.sum(), 1e-60)
        unit = x * xp.sqrt(count * dim / (self._alpha * (count - 1)) / energy).astype(np.float32)
        # The inverse may be taken on either side; take it on the smaller.
        scatter = unit @ unit.T if height < dim else unit.T @ unit
        inverse = xp.linalg.inv(scatter + xp.eye(len(scatter), dtype=np.float32))
        result = inverse @ unit if height < dim else unit @ inverse
        # Sherman-Morrison takes each row back out of the scatter that it was multiplied by.
        result /= 1 - xp.einsum("ij,ij->i", result, unit)[:, None]
        return Directions(result, before, squared_row_norms(result))


def add_transposed_product(result: F32, rows: Rows, other: F32, scale: Array = 1.0) -> None:
    """result += scale * rows.T @ other. Rows of `other` past the end of `rows` are ignored."""
    if isinstance(rows, ImplicitRows):
        rows.add_transposed_product(result, other, scale)
    else:
        add_product(result, rows.T, other[: len(rows)], scale)


def squared_row_norms(rows: Rows) -> F64:
    if isinstance(rows, ImplicitRows):
        return rows.squared_row_norms()
    norms = array_module(rows).empty(len(rows), np.float64)
    _squared_norms(len(rows), rows, rows.shape[1], norms)
    return norms


def _times(rows: Rows, matrix: F32) -> F32:
    return rows.times(matrix) if isinstance(rows, ImplicitRows) else rows @ matrix


def _unchanged(rows: Rows) -> Directions:
    norms = squared_row_norms(rows)
    return Directions(rows, norms, norms)


def _spectrum(download: Callable[[], np.ndarray]) -> _Spectrum:
    """Take a Gram matrix and one more number; return its eigenpairs, largest first, and that."""
    if not np.isfinite(sums := download()).all():
        raise FloatingPointError("the Fisher estimate is not finite")
    squares, rotation = np.linalg.eigh(sums[:-1].reshape(math.isqrt(len(sums) - 1), -1))
    return squares[::-1], rotation[:, ::-1], sums[-1]


@functools.cache
def _helpers() -> ThreadPoolExecutor:
    """They find eigenvectors, outside the GIL, while the trainer's thread keeps the GPU fed."""
    return ThreadPoolExecutor(2)


def _squared_norm(row: int, x: F32, dim: int) -> float32:
    squares = float32(0)
    for j in range(lane(), dim, lanes()):
        squares += x[row * dim + j] * x[row * dim + j]
    return block_sum(squares)


@kernel
def _squared_norms(row: int, x: F32, dim: int, out: F64) -> None:
    squares = _squared_norm(row, x, dim)
    if lane() == 0:
        out[row] = squares


@kernel
def _norms_before_and_after(
    row: int, x: F32, dim: int, along: F32, rank: int, lost: F64, before: F64, after: F64
) -> None:
    left = _squared_norm(row, x, dim)
    taken = 0.0
    for j in range(lane(), rank, lanes()):
        taken += lost[j] * along[row * rank + j] * along[row * rank + j]
    taken = block_sum(taken)
    if lane() == 0:
        before[row] = left + taken
        after[row] = left
