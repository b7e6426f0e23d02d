"""Parts of a stored matrix. Compressed values keep their codes, so they are never rounded twice."""

import struct

import numpy as np

from kaldi_py.io.codecs import Codec
from kaldi_py.io.matrices import StoredMatrix, read_stored_matrix, select_range

_CODE_TYPES = {b"CM ": np.uint8, b"CM2": np.uint16, b"CM3": np.uint8}


def take(matrix: StoredMatrix, rows: np.ndarray, width: int) -> StoredMatrix:
    """Return the given rows of the first `width` columns."""
    if (kind := matrix.data[:3]) not in _CODE_TYPES:
        # A view, after the token and the two sizes: a long utterance gives many parts.
        values = np.ndarray(matrix.shape, "f8" if kind == b"DM " else "f4", matrix.data, 13)
        return StoredMatrix.of(values[rows, :width].astype(np.float32, copy=False))
    height, columns = matrix.shape
    sizes_at = matrix.data.index(b" ") + 9  # After the token come the least value and the range.
    header = matrix.data[:sizes_at] + struct.pack("<ii", len(rows), width)
    codes = np.frombuffer(matrix.data, _CODE_TYPES[kind], offset=len(header))
    if kind == b"CM ":  # Eight bytes of percentiles for each column, then column after column.
        header += codes[: 8 * width].tobytes()
        codes = codes[8 * columns :].reshape(columns, height)[:width, rows]
    else:
        codes = codes.reshape(height, columns)[rows, :width]
    return StoredMatrix(header + codes.tobytes(), (len(rows), width))


STORED_MATRIX = Codec(
    read_stored_matrix,
    lambda writer, matrix: matrix.write(writer),
    select=lambda matrix, text: StoredMatrix.of(select_range(matrix.values(), text)),
)
