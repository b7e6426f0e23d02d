"""Convolution with filters three positions high, in half the multiplications.

This is Winograd's F(4, 3). A tile of four outputs comes from six inputs. Inputs and weights are
each mixed into six planes, one for each of the points 0, A, -A, B, -B and infinity; each plane is
one matrix product; and the six products are mixed into the outputs.
"""

from collections.abc import Sequence

import numpy as np
from numpy import float32

from kaldi_py.backend.arrays import F32, Const, array_module
from kaldi_py.backend.blas import add_product
from kaldi_py.backend.kernel import kernel, lane, lanes
from kaldi_py.nnet.components.base import Step
from kaldi_py.nnet.components.convolution import Convolution, row_blocks
from kaldi_py.nnet.components.linear import learns, update_by_gradient
from kaldi_py.nnet.components.statistics import column_moments
from kaldi_py.nnet.parameters import Parameter

_LEAST_CHANNELS = 16
# These points lose fewer digits than the usual 1 and 2.
_A, _B = 0.75, 1.5
_AA, _BB = _A * _A, _B * _B
_POINTS = np.array([0, _A, -_A, _B, -_B])
_SPANS = (_POINTS[:, None] - _POINTS + np.eye(5)).prod(axis=1, keepdims=True)
_TAPS_TO_PLANES = np.vstack([np.vander(_POINTS, 3, increasing=True) / _SPANS, [0, 0, 1]])


class Winograd(Convolution):
    """A row is `frames` of one height. Of each, patch h has three heights from h + `first`."""

    def __init__(self, plain: Convolution, frames: int, first: int) -> None:
        super().__init__(plain.weights, plain.taps.stored, plain.channels, plain.input_dim)
        self._frames, self._tiles = frames, -(-len(self.taps.stored) // 4)
        height = self.input_dim // (frames * self.channels)
        begin, end = max(first, 0), min(first + len(self.taps.stored) + 2, height)
        self._read, self._placed = slice(begin, end), slice(begin - first, end - first)
        self._to_planes = Parameter(_TAPS_TO_PLANES.astype(np.float32))

    @staticmethod
    def pays(plain: Convolution) -> bool:
        """With few channels or patches, mixing costs more than the products that it saves."""
        return min(plain.channels, plain.filters) >= _LEAST_CHANNELS and len(plain.taps.stored) > 2

    def parameters(self) -> Sequence[Parameter]:
        return *super().parameters(), self._to_planes

    def propagate(self, x: F32, step: Step) -> F32:
        xp, matrices = array_module(x), self._matrices()
        y = xp.empty((len(x), self.output_dim), np.float32)
        bias = xp.ascontiguousarray(self.weights.values[:, -1])
        for rows in self._blocks(x):
            products = self._times(self._planes(x[rows]), matrices)
            outputs = xp.empty((len(y[rows]), 4 * self._tiles * self.filters), np.float32)
            _join(len(products), products, self.filters, bias, outputs)
            y[rows] = outputs[:, : self.output_dim]
        return y

    def backprop(self, x: F32, y: F32, y_deriv: F32, step: Step) -> F32 | None:
        xp, matrices = array_module(x), self._matrices().swapaxes(1, 2)
        x_deriv = xp.zeros_like(x) if step.wants_input_deriv else None
        gradients = xp.zeros(matrices.shape, np.float32) if learns(self.weights, step) else None
        for rows in self._blocks(x):
            count = len(x[rows])
            outputs = xp.zeros((count, 4 * self._tiles * self.filters), np.float32)
            outputs[:, : self.output_dim] = y_deriv[rows]
            derivs = xp.empty((count * self._tiles, 6, self.filters), np.float32)
            _join_backprop(len(derivs), outputs, self.filters, derivs)
            if gradients is not None:
                planes = self._planes(x[rows])
                for k, gradient in enumerate(gradients):
                    add_product(gradient, derivs[:, k].T, planes[:, k])
            if x_deriv is not None:
                padded, planes = self._padding(x[rows]), self._times(derivs, matrices)
                _split_backprop(count, planes, self._tiles, self._frames, self.channels, padded)
                self._heights(x_deriv[rows])[...] = padded[:, :, self._placed]
        if gradients is not None:
            by_tap = self._to_planes.values.T @ gradients.reshape(6, -1)
            gradient = xp.empty_like(self.weights.values)
            by_frame = by_tap.reshape(3, -1, self.channels).swapaxes(0, 1)
            gradient[:, :-1] = by_frame.reshape(self.filters, -1)
            gradient[:, -1] = column_moments(y_deriv, y_deriv, self.filters)[0]
            update_by_gradient(self.weights, gradient, step)
        return x_deriv

    def _blocks(self, x: F32) -> list[slice]:
        return row_blocks(x, self._tiles, 6 * self._frames * self.channels)

    def _matrices(self) -> F32:
        """Return the weights of each plane: (6, frames * channels, filters)."""
        by_frame = self.weights.values[:, :-1].reshape(-1, 3, self.channels)
        planes = self._to_planes.values @ by_frame.swapaxes(0, 1).reshape(3, -1)
        return planes.reshape(6, self.filters, -1).swapaxes(1, 2)

    def _heights(self, x: F32) -> F32:
        return x.reshape(len(x), self._frames, -1, self.channels)[:, :, self._read]

    def _padding(self, x: F32) -> F32:
        shape = len(x), self._frames, 4 * self._tiles + 2, self.channels
        return array_module(x).zeros(shape, np.float32)

    def _planes(self, x: F32) -> F32:
        """Return (rows * tiles, 6, frames * channels)."""
        padded, width = self._padding(x), self._frames * self.channels
        padded[:, :, self._placed] = self._heights(x)
        planes = array_module(x).empty((len(x) * self._tiles, 6, width), np.float32)
        _split(len(x), padded, self._tiles, self._frames, self.channels, planes)
        return planes

    def _times(self, planes: F32, matrices: F32) -> F32:
        xp = array_module(planes)
        products = xp.empty((len(planes), 6, matrices.shape[2]), np.float32)
        xp.matmul(planes.swapaxes(0, 1), matrices, out=products.swapaxes(0, 1))
        return products


@kernel
def _split(row: int, x: F32, tiles: int, frames: Const, n: Const, planes: F32) -> None:
    step = frames * n
    for frame in range(frames):
        for tile in range(tiles):
            for j in range(lane(), n, lanes()):
                at = ((row * frames + frame) * (4 * tiles + 2) + 4 * tile) * n + j
                to = (row * tiles + tile) * 6 * step + frame * n + j
                x0, x1, x2 = x[at], x[at + n], x[at + 2 * n]
                x3, x4, x5 = x[at + 3 * n], x[at + 4 * n], x[at + 5 * n]
                even_a, odd_a = x4 - float32(_BB) * x2, float32(_A) * (x3 - float32(_BB) * x1)
                even_b, odd_b = x4 - float32(_AA) * x2, float32(_B) * (x3 - float32(_AA) * x1)
                planes[to] = float32(_AA * _BB) * x0 - float32(_AA + _BB) * x2 + x4
                planes[to + step] = even_a + odd_a
                planes[to + 2 * step] = even_a - odd_a
                planes[to + 3 * step] = even_b + odd_b
                planes[to + 4 * step] = even_b - odd_b
                planes[to + 5 * step] = float32(_AA * _BB) * x1 - float32(_AA + _BB) * x3 + x5


@kernel
def _split_backprop(row: int, planes: F32, tiles: int, frames: Const, n: Const, x: F32) -> None:
    step = frames * n
    for frame in range(frames):
        for tile in range(tiles):
            for j in range(lane(), n, lanes()):
                to = ((row * frames + frame) * (4 * tiles + 2) + 4 * tile) * n + j
                at = (row * tiles + tile) * 6 * step + frame * n + j
                first, last = planes[at], planes[at + 5 * step]
                even_a = planes[at + step] + planes[at + 2 * step]
                even_b = planes[at + 3 * step] + planes[at + 4 * step]
                odd_a = float32(_A) * (planes[at + step] - planes[at + 2 * step])
                odd_b = float32(_B) * (planes[at + 3 * step] - planes[at + 4 * step])
                x[to] += float32(_AA * _BB) * first
                x[to + n] += float32(_AA * _BB) * last - float32(_BB) * odd_a - float32(_AA) * odd_b
                x[to + 2 * n] = -float32(_BB) * (first + even_a) - float32(_AA) * (first + even_b)
                x[to + 3 * n] = odd_a + odd_b - float32(_AA + _BB) * last
                x[to + 4 * n] = first + even_a + even_b
                x[to + 5 * n] = last


@kernel
def _join(tile: int, products: F32, n: Const, bias: F32, y: F32) -> None:
    for j in range(lane(), n, lanes()):
        at, to, shift = 6 * tile * n + j, 4 * tile * n + j, bias[j]
        first, last = products[at], products[at + 5 * n]
        even_a = products[at + n] + products[at + 2 * n]
        even_b = products[at + 3 * n] + products[at + 4 * n]
        odd_a = float32(_A) * (products[at + n] - products[at + 2 * n])
        odd_b = float32(_B) * (products[at + 3 * n] - products[at + 4 * n])
        y[to] = first + even_a + even_b + shift
        y[to + n] = odd_a + odd_b + shift
        y[to + 2 * n] = float32(_AA) * even_a + float32(_BB) * even_b + shift
        y[to + 3 * n] = float32(_AA) * odd_a + float32(_BB) * odd_b + last + shift


@kernel
def _join_backprop(tile: int, y: F32, n: Const, products: F32) -> None:
    for j in range(lane(), n, lanes()):
        at, to = 4 * tile * n + j, 6 * tile * n + j
        y0, y1, y2, y3 = y[at], y[at + n], y[at + 2 * n], y[at + 3 * n]
        even_a, odd_a = y0 + float32(_AA) * y2, float32(_A) * (y1 + float32(_AA) * y3)
        even_b, odd_b = y0 + float32(_BB) * y2, float32(_B) * (y1 + float32(_BB) * y3)
        products[to] = y0
        products[to + n] = even_a + odd_a
        products[to + 2 * n] = even_a - odd_a
        products[to + 3 * n] = even_b + odd_b
        products[to + 4 * n] = even_b - odd_b
        products[to + 5 * n] = y3
