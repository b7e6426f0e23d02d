"""A layer's rows as training leaves them on the CPU: in pieces that are too large to join."""

from collections.abc import Sequence

import numpy as np

from kaldi_py.backend.arrays import F32, F64, Array
from kaldi_py.backend.blas import add_product
from kaldi_py.backend.sparse import ImplicitRows
from kaldi_py.train.rules.natural_gradient import squared_row_norms


class TiledRows(ImplicitRows):
    """Bands of rows, one from each thread. In a band, a splice's frames stand side by side."""

    def __init__(self, bands: Sequence[Sequence[F32]]) -> None:
        self.bands = bands
        self.tiles: list[tuple[slice, slice, F32]] = []
        """Each with the rows and the columns that it fills."""
        top = left = 0
        for band in bands:
            rows, left = slice(top, top + len(band[0])), 0
            for tile in band:
                self.tiles.append((rows, slice(left, left + tile.shape[1]), tile))
                left += tile.shape[1]
            top = rows.stop
        self._shape = top, left
        self._norms: F64 | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    def __getitem__(self, rows: slice) -> F32:
        """Return a band that is a single tile."""
        (tile,) = (tile for own, _, tile in self.tiles if own == rows)
        return tile

    def times(self, dense: F32) -> F32:
        product = np.zeros((len(self), dense.shape[1]), np.float32)
        for rows, columns, tile in self.tiles:
            add_product(product[rows], tile, dense[columns])
        return product

    def add_transposed_product(self, result: F32, dense: F32, scale: float | Array) -> None:
        for rows, columns, tile in self.tiles:
            add_product(result[columns], tile.T, dense[rows], scale)

    def squared_row_norms(self) -> F64:
        if self._norms is None:
            self._norms = np.zeros(len(self))
            for rows, _, tile in self.tiles:
                self._norms[rows] += squared_row_norms(tile)
        return self._norms

    def to_dense(self) -> F32:
        dense = np.empty(self.shape, np.float32)
        for rows, columns, tile in self.tiles:
            dense[rows, columns] = tile
        return dense


def stacked(pieces: Sequence["F32 | TiledRows"]) -> "F32 | TiledRows":
    """Return the rows of all the pieces, without copying them."""
    if len(pieces) == 1:
        return pieces[0]
    return TiledRows([b for p in pieces for b in (p.bands if isinstance(p, TiledRows) else [[p]])])
