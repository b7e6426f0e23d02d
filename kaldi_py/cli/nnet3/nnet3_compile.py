from collections.abc import Iterable, Iterator

import click
import numpy as np

from kaldi_py.backend.arrays import I64
from kaldi_py.cli import options
from kaldi_py.cli.command import kaldi_command
from kaldi_py.errors import KaldiError
from kaldi_py.io.streams import open_output
from kaldi_py.nnet.analysis.request import Request
from kaldi_py.nnet.compiler.checker import check
from kaldi_py.nnet.compiler.computation import Computation
from kaldi_py.nnet.compiler.costs import count_operations, peak_bytes
from kaldi_py.nnet.compiler.emit import compile_request
from kaldi_py.nnet.compiler.listing import describe_computation, draw_graph
from kaldi_py.nnet.document import MAX_CONTEXT
from kaldi_py.nnet.graph import INPUT, OUTPUT
from kaldi_py.nnet.indexes import index
from kaldi_py.nnet.inference.freeze import freeze
from kaldi_py.nnet.inference.stream import Horizon, Segments
from kaldi_py.nnet.model import read_model

_MAX_ROWS = 500_000
_COUNT = click.IntRange(1, MAX_CONTEXT)
_CONTEXT = click.IntRange(0, MAX_CONTEXT)


@kaldi_command("nnet3-compile")
@click.option("--frames", default=50, type=_COUNT, help="Output frames in each sequence.")
@click.option("--sequences", default=1, type=_COUNT, help="Sequences in the request.")
@click.option(
    "--frame-subsampling-factor", default=1, type=_COUNT, help="Input frames per output frame."
)
@click.option("--left-context", type=_CONTEXT, help="Frames supplied before; default as needed.")
@click.option("--right-context", type=_CONTEXT, help="Frames supplied after; default as needed.")
@click.option("--output-nodes", default=OUTPUT, help="Comma-separated nodes to compute.")
@click.option(
    "--derivatives",
    default="none",
    type=click.Choice(["none", "parameters", "inputs", "all"]),
    help="What the backward pass is to find.",
)
@click.option(
    "--segments",
    default=1,
    type=click.IntRange(1, 1000),
    help="Compile a stream of this many requests, each of --frames.",
)
@options.flag("--optimize", True, "Copy by range, share memory and release matrices early.")
@options.flag("--fuse", False, "Join layers first, as the commands for inference do.")
@click.option("--graphviz", default="", help="Also draw the network in this file, for dot.")
@click.argument("model_in")
@click.argument("computation_out", required=False)
def main(
    frames: int,
    sequences: int,
    frame_subsampling_factor: int,
    left_context: int | None,
    right_context: int | None,
    output_nodes: str,
    derivatives: str,
    segments: int,
    optimize: bool,
    fuse: bool,
    graphviz: str,
    model_in: str,
    computation_out: str | None,
) -> None:
    """Print the computation for a request, with its operation count and peak memory.

    The model may be nnet1, nnet2 or nnet3, raw or acoustic.

    e.g.: nnet3-compile --frames=150 --sequences=64 --derivatives=parameters final.mdl
          nnet3-compile --graphviz="| dot -Tsvg >net.svg" "nnet3-init net.config - |" /dev/null
    """
    graph = read_model(model_in).network.lower()
    outputs = list(dict.fromkeys(output_nodes.split(",")))
    if unknown := [name for name in outputs if name not in graph.nodes]:
        raise KaldiError(f"{model_in} has no node named {unknown[0]}.")
    if derivatives != "none" and (fuse or segments > 1):
        raise KaldiError("--fuse and --segments are for inference, so they take no --derivatives.")
    if fuse:
        graph = freeze(graph, *outputs)
    if graphviz:
        _write(graphviz, draw_graph(graph))

    stride = frame_subsampling_factor
    left, right = np.max([graph.context(name) for name in outputs], axis=0).tolist()
    left = left if left_context is None else left_context
    right = right if right_context is None else right_context
    length = (frames * segments - 1) * stride + 1
    if (rows := (left + length + right) * sequences) > _MAX_ROWS:
        raise KaldiError(f"The request has {rows} rows of input; the limit is {_MAX_ROWS}.")

    def at(begin: int, end: int, step: int = 1) -> I64:
        return index(np.arange(begin, end, step)[:, None], np.arange(sequences)).ravel()

    horizon = Horizon(graph, outputs, stride)
    ahead = min(horizon.reach.get(INPUT, (0, 0))[1], length + right)
    vectors = graph.structure().timeless - {INPUT}
    requests, supplied = [], -left
    for begin in range(0, length, frames * stride):
        end = min(begin + frames * stride, length)
        limit = length + right if end == length else min(end + int(ahead), length + right)
        inputs = {
            name: at(0, int(not begin)) if name in vectors else at(supplied, limit)
            for name, node in graph.nodes.items()
            if not node.sources
        }
        request = Request(
            inputs,
            {name: at(begin, end, stride) for name in outputs},
            np.full(sequences, length),
            parameter_derivs=derivatives in ("parameters", "all"),
            input_derivs=frozenset(inputs if derivatives in ("inputs", "all") else ()),
        )
        requests.append(request)
        supplied = max(supplied, limit)
    if segments == 1:
        computations = [compile_request(graph, requests[0], optimize)]
    else:
        stream = Segments(graph, horizon, optimize)
        computations = [stream.compile(r, is_last=r is requests[-1]) for r in requests]
    _write(computation_out or "-", _report(computations))


def _report(computations: list[Computation]) -> Iterator[str]:
    for number, computation in enumerate(computations):
        check(computation)
        yield from [f"## Segment {number}"] * (len(computations) > 1)
        yield from describe_computation(computation)
    forward, backward = np.sum([count_operations(c) for c in computations], axis=0).tolist()
    yield "# Totals"
    yield f"forward-operations: {forward}"
    yield f"backward-operations: {backward}"
    yield f"peak-bytes: {max(map(peak_bytes, computations))}"


def _write(wxfilename: str, lines: Iterable[str]) -> None:
    with open_output(wxfilename, binary=False) as writer:
        for line in lines:
            writer.text(line + "\n")
