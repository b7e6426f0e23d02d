"""nnet3's update rule: gather a change for every parameter, limit its size, then apply it."""

import dataclasses
import logging
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from kaldi_py.backend.arrays import F32, Array, array_module, to_host
from kaldi_py.backend.blas import add_product
from kaldi_py.backend.sparse import ImplicitRows, SparseMatrix
from kaldi_py.nnet.parameters import OnlineFisher, Parameter
from kaldi_py.train.rules.natural_gradient import (
    OnlinePreconditioner,
    Rows,
    add_transposed_product,
    squared_row_norms,
)
from kaldi_py.train.rules.tiles import TiledRows
from kaldi_py.train.rules.updates import UpdateRule

log = logging.getLogger(__name__)

_LAST_EAGER_REFRESH = 10


class _Side(OnlinePreconditioner):
    """The Fisher estimate of a layer's inputs or of its derivatives, on nnet3's schedule."""

    def __init__(self, settings: OnlineFisher, rank: int) -> None:
        super().__init__(settings, rank)
        self._calls = 0

    def _warm_up_passes(self, count: int, rank: int) -> int:
        return 1 if count <= rank else super()._warm_up_passes(count, rank)

    def _share_of_new(self, count: int) -> float:
        history = self._settings.num_minibatches_history
        return 1 / history if history > 0 else super()._share_of_new(count)

    def prepare(
        self, rows: Rows, count: int, other_dim: int, frozen: bool
    ) -> tuple[Rows, F32 | None, Array]:
        """Return (rows, basis, scale) that precondition as scale * rows @ (I - basis @ basis.T).

        The basis is left for the caller to apply to the gradient, whose other side has `other_dim`,
        if that is less work than applying it to the rows. Otherwise it is None.
        """
        if not self._rank or rows.shape[1] == 1:
            return rows, None, 1.0
        estimate = self._current(rows, count)
        basis = estimate.basis
        along = rows.times(basis) if isinstance(rows, ImplicitRows) else rows @ basis
        late = self._calls - _LAST_EAGER_REFRESH
        if not frozen and (late <= 0 or late % self._settings.update_period == 0):
            self._refresh(estimate, rows, along, count)
        self._calls += 1

        xp, before = array_module(along), squared_row_norms(rows).sum()
        if isinstance(rows, SparseMatrix) or len(rows) > 2 * other_dim:
            lost = xp.einsum("ij,ij->j", along, along) @ estimate.lost
            # The floor is what rows along the most shrunken axis would keep.
            after = xp.maximum(before - lost, before * (1 - estimate.shrink.max()) ** 2)
        else:
            rows = rows.to_dense() if isinstance(rows, ImplicitRows) else rows.copy()
            add_product(rows, along, basis.T, -1.0)
            after, basis = squared_row_norms(rows).sum(), None
        return rows, basis, xp.sqrt(before / xp.maximum(after, 1e-300))


class _NaturalGradient:
    def __init__(self, settings: OnlineFisher) -> None:
        alpha_out = settings.alpha if settings.alpha_out is None else settings.alpha_out
        self.acts_on_gradient = settings.of_gradient
        self._in = _Side(settings, settings.rank_in)
        self._out = _Side(dataclasses.replace(settings, alpha=alpha_out), settings.rank_out)

    def of_gradient(self, gradient: F32, frozen: bool) -> tuple[F32, Array]:
        """Return the preconditioned gradient, as a matrix and a scale."""
        height, width = gradient.shape
        rows: F32
        columns: F32
        rows, _, in_scale = self._in.prepare(gradient, height, height, frozen)
        columns, _, out_scale = self._out.prepare(rows.T.copy(), width, width, frozen)
        return columns.T.copy(), in_scale * out_scale

    def of_frames(self, inputs: Rows, derivs: Rows, frozen: bool) -> tuple[F32, Array]:
        """Return the gradient of the preconditioned rows, as a matrix and a scale."""
        count, height, width = len(inputs), derivs.shape[1], inputs.shape[1]
        inputs, in_basis, in_scale = self._in.prepare(inputs, count, height, frozen)
        derivs, out_basis, out_scale = self._out.prepare(derivs, count, width, frozen)
        gradient = _gradient(inputs, derivs)
        if in_basis is not None:
            add_product(gradient, gradient @ in_basis, in_basis.T, -1.0)
        if out_basis is not None:
            add_product(gradient, out_basis, out_basis.T @ gradient, -1.0)
        return gradient, in_scale * out_scale


def _gradient(inputs: Any, derivs: Any, total: F32 | None = None) -> F32:
    """The inputs are dense or tiled. If both are tiled, their bands are alike."""
    is_tiled = isinstance(inputs, TiledRows)
    if total is None:
        xp = np if is_tiled else array_module(inputs)
        total = xp.zeros((derivs.shape[1], inputs.shape[1]), np.float32)
    if is_tiled:
        for rows, columns, tile in inputs.tiles:
            add_product(total[:, columns], derivs[rows].T, tile)
    else:
        add_transposed_product(total, derivs, inputs)
    return total


class DeltaUpdate(UpdateRule):
    """Each worker has its own. The inputs and derivatives that it is given stay as they are."""

    def __init__(
        self, parameters: Iterable[Parameter], max_change: float = 2.0, momentum: float = 0.0
    ) -> None:
        self.frozen = False
        """Whether the Fisher estimates are used without being refreshed."""
        self._max_change, self._momentum = max_change, momentum
        self._learning = {p: p.learning for p in parameters if p.learning and p.learning.rate}
        self._natural = {
            p: _NaturalGradient(learning.fisher)
            for p, learning in self._learning.items()
            if isinstance(learning.fisher, OnlineFisher)
        }
        self._gradients: dict[Parameter, F32] = {}
        self._deltas: dict[Parameter, F32] = {}
        self._steps = self._times_limited = 0
        self._times_component_limited: Counter[str] = Counter()

    def __call__(self, parameter: Parameter, inputs: Rows, derivs: Rows) -> None:
        """Threads may call this at once, for different parameters."""
        if parameter not in self._learning:
            return
        natural = self._natural.get(parameter)
        if natural and not natural.acts_on_gradient:
            self._add_step(parameter, *natural.of_frames(inputs, derivs, self.frozen))
        else:
            self._gradients[parameter] = _gradient(inputs, derivs, self._gradients.get(parameter))

    def decay(self, factor: float) -> None:
        """Add the gradient of each component's L2 penalty, times `factor`."""
        for parameter, learning in self._learning.items():
            if shrink := 2 * factor * learning.rate * learning.l2:
                self._add(parameter, -shrink * parameter.values)

    def end_step(self, scale: float = 1.0) -> None:
        """Apply what was gathered. `scale` multiplies the change, and the limits with it.

        Raises FloatingPointError, and changes nothing, if the change is not finite.
        """
        self._steps += 1
        while self._gradients:
            parameter, gradient = self._gradients.popitem()
            if natural := self._natural.get(parameter):
                self._add_step(parameter, *natural.of_gradient(gradient, self.frozen))
            else:
                self._add_step(parameter, gradient, 1.0)
        deltas = {p: self._deltas.pop(p) for p in self._learning if p in self._deltas}
        factors = self._limits(deltas) if deltas else {}
        for parameter, delta in deltas.items():
            if self._momentum:
                self._deltas[parameter] = self._momentum * delta
            delta *= scale * (1 - self._momentum) * factors[self._learning[parameter].component]
            parameter.values += delta

    def log_limits(self) -> None:
        """Say how often each limit applied."""
        for name, count in self._times_component_limited.items():
            share = 100 * count / self._steps
            log.info(
                "For %s, per-component max-change was enforced %g %% of the time.", name, share
            )
        if self._times_limited:
            share = 100 * self._times_limited / self._steps
            log.info("The global max-change was enforced %g %% of the time.", share)

    def _add_step(self, parameter: Parameter, gradient: F32, scale: Array) -> None:
        rate = self._learning[parameter].rate * scale
        gradient *= array_module(gradient).asarray(rate, np.float32)
        self._add(parameter, gradient.reshape(parameter.values.shape))

    def _add(self, parameter: Parameter, change: F32) -> None:
        if (delta := self._deltas.setdefault(parameter, change)) is not change:
            delta += change

    def _limits(self, deltas: dict[Parameter, F32]) -> dict[str, float]:
        """Return the factor that keeps each component, and then the whole model, within bounds."""
        xp = array_module(next(iter(deltas.values())))
        squares = to_host(xp.stack([xp.vdot(d, d) for d in deltas.values()])).tolist()
        norms: dict[str, float] = {}
        caps: dict[str, float] = {}
        for parameter, square in zip(deltas, squares, strict=True):
            learning = self._learning[parameter]
            name, norm = learning.component, (1 - self._momentum) * math.sqrt(square)
            if not math.isfinite(norm):
                raise FloatingPointError(f"the change of {name} is not finite")
            norms[name], caps[name] = math.hypot(norms.get(name, 0), norm), learning.max_change
        limited = {name: caps[name] / norm for name, norm in norms.items() if 0 < caps[name] < norm}
        self._times_component_limited.update(list(limited))
        total = math.hypot(*(norm * limited.get(name, 1) for name, norm in norms.items()))
        overall = self._max_change / total if 0 < self._max_change < total else 1
        self._times_limited += overall < 1
        if limited or overall < 1:
            log.debug("Max-change factors: %g overall, after %s.", overall, limited)
        return {name: limited.get(name, 1) * overall for name in norms}
