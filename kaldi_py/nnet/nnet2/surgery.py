"""Changes to the layers and learning rates of an nnet2 network."""

import logging
from typing import Any

import numpy as np

from kaldi_py.errors import KaldiError
from kaldi_py.nnet.document import Record
from kaldi_py.nnet.editing import norm
from kaldi_py.nnet.nnet2.network import Nnet2

log = logging.getLogger(__name__)


def learning_rates(network: Nnet2) -> np.ndarray:
    return np.array([record["LearningRate"] for record in network.updatable()])


def set_learning_rates(network: Nnet2, rates: np.ndarray) -> None:
    if not ((rates >= 0) & (rates <= 1e30)).all():
        raise KaldiError(f"Learning rates must be from 0 to 1e+30, but would be {show(rates)}.")
    for record, rate in zip(network.updatable(), rates.tolist(), strict=True):
        record.fields["LearningRate"] = rate


def show(values: np.ndarray) -> str:
    return f"[ {''.join(f'{value:g} ' for value in values)}]"


def change_update_rule(network: Nnet2, kind: str, settings: dict[str, Any]) -> None:
    """Give every trainable layer another affine type, whose own fields are `settings`."""
    for record in network.updatable():
        kept = {tag: record[tag] for tag in ("LearningRate", *network.weight_fields(record))}
        record.type, record.fields = kind, kept | settings


def collapse(network: Nnet2, mixed: bool) -> int:
    """Multiply neighbouring affine layers into one, and return how many layers that removed.

    A trainable and a fixed layer are joined only if `mixed`, and give a fixed one.
    """
    kept: list[Record] = []
    for second in network.components:
        pair = [record for record in (*kept[-1:], second) if "LinearParams" in record.fields]
        fixed = [record for record in pair if not network.weight_fields(record)]
        if len(pair) < 2 or len(fixed) > mixed:
            kept.append(second)
            continue
        first, base = pair[0], (fixed or pair)[0]
        linear = second["LinearParams"] @ first["LinearParams"]
        bias = second["LinearParams"] @ first["BiasParams"] + second["BiasParams"]
        kept[-1] = Record(base.type, base.fields | {"LinearParams": linear, "BiasParams": bias})
    removed, network.components = len(network.components) - len(kept), kept
    return removed


def equalising_rates(previous: Nnet2, current: Nnet2, factors: np.ndarray) -> np.ndarray:
    """Return rates, up to a common scale, at which each layer's relative change is its factor."""
    pairs = zip(previous.updatable(), current.updatable(), strict=True)
    changes, sizes = np.array([(norm(previous, a, b), norm(previous, a)) for a, b in pairs]).T
    relative = np.divide(changes, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    log.info("Relative parameter differences per layer are %s", show(relative))
    # A layer that stood still, or began at zero, says nothing; it counts as an average one.
    relative[relative == 0] = relative[relative > 0].mean() if relative.any() else 1.0
    return learning_rates(previous) * factors / relative


def geometric_mean(rates: np.ndarray) -> float:
    """Frozen layers, whose rate is zero, are left out."""
    return float(np.exp(np.log(rates[rates > 0]).mean())) if rates.any() else 0.0


def rescale_changes(previous: Nnet2, current: Nnet2, factors: np.ndarray) -> None:
    """Multiply each layer's change since the previous model."""
    for old, new, factor in zip(previous.updatable(), current.updatable(), factors, strict=True):
        for tag in current.weight_fields(new):
            new.fields[tag] = old[tag] + float(factor) * (new[tag] - old[tag])
