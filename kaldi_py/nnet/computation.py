"""A request, and the list of matrix commands that the compiler makes of it."""

from dataclasses import dataclass

from kaldi_py.backend.arrays import I32, I64
from kaldi_py.nnet.graph import Node


@dataclass(frozen=True)
class Request:
    """Which rows are supplied and which are wanted, by node name, in the caller's row order."""

    inputs: dict[str, I64]
    outputs: dict[str, I64]
    lengths: I64 | None = None
    """The frames in each sequence; needed by clamped edges and by sequence components."""
    parameter_derivs: bool = False
    input_derivs: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Piece:
    """Columns of one matrix, taken from the rows that rows[r, k] lists for each target row r."""

    matrix: int
    start: int
    dim: int
    rows: I32
    target_start: int


@dataclass(frozen=True)
class Gather:
    target: int
    shape: tuple[int, int]
    pieces: tuple[Piece, ...]


@dataclass(frozen=True)
class Scatter:
    """Add the derivative of a gathered matrix to that of one of its pieces."""

    gathered: int
    piece: Piece
    shape: tuple[int, int]
    """The shape of the piece's matrix."""
    use_start: I32
    uses: I32
    """Row i of that matrix went to the flat places uses[use_start[i] : use_start[i + 1]] of
    `piece.rows`."""


@dataclass(frozen=True)
class Propagate:
    node: Node
    source: int
    target: int
    indexes: I64
    wants_input_deriv: bool


@dataclass(frozen=True)
class Backprop:
    forward: Propagate


@dataclass(frozen=True)
class Release:
    matrix: int


Command = Gather | Scatter | Propagate | Backprop | Release


@dataclass(frozen=True)
class Computation:
    """Matrices are numbered; each may have a derivative."""

    request: Request
    matrix_of: dict[str, int]
    """The matrices of the request's inputs and outputs."""
    forward: list[Command]
    backward: list[Command]
