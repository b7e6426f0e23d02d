"""An nnet2 model in the words of nnet-am-info, which the stock scripts parse."""

import numpy as np

from kaldi_py.nnet.document import Record
from kaldi_py.nnet.editing import sum_of_squares
from kaldi_py.nnet.graph import INPUT, OUTPUT
from kaldi_py.nnet.model import Model
from kaldi_py.nnet.nnet2.types import online_settings, splice_offsets

_LABELS = {
    "LearningRate": "learning-rate",
    "RankIn": "rank-in",
    "RankOut": "rank-out",
    "NumSamplesHistory": "num_samples_history",
    "UpdatePeriod": "update_period",
    "Alpha": "alpha",
    "MaxChange": "max-change",
    "MaxChangePerSample": "max-change-per-sample",
}


@np.errstate(all="ignore")
def describe(model: Model) -> str:
    network = model.network
    graph, records = network.lower(), list(network.records())
    left, right = graph.context()
    dim = graph.nodes[INPUT].dim
    lines = [
        f"num-components {len(records)}",
        f"num-updatable-components {len(network.updatable())}",
        f"left-context {left}",
        f"right-context {right}",
        f"input-dim {dim}",
        f"output-dim {graph.nodes[OUTPUT].dim}",
        f"parameter-dim {network.num_parameters()}",
    ]
    for name, record in records:
        facts = [f"input-dim={dim}", f"output-dim={(dim := graph.nodes[name].dim)}"]
        text = ", ".join([record.type, *facts, *_details(record)])
        lines.append(f"{name} : {text.replace('=', ' = ') if 'P' in record.fields else text}")
    if model.transitions:
        lines.append(f"prior dimension: {len(model.priors)}")
    if len(priors := model.priors):
        lines[-1] += f", prior sum: {priors.sum(dtype=float):g}, prior min: {priors.min():g}"
    return "\n".join(lines)


def _details(record: Record) -> list[str]:
    fields = record.fields
    if record.type == "SpliceComponent":
        context = "".join(f"{offset} " for offset in splice_offsets(record))
        constant = fields["ConstComponentDim"]
        return [f"context={context}"] + [f"const_component_dim={constant}"] * bool(constant)
    if record.type == "AffineComponentPreconditionedOnline":
        fields = fields | online_settings(record)
    facts = {"p": fields["P"]} if "P" in fields else {}
    for tag, label in ("LinearParams", "linear"), ("BiasParams", "bias"):
        if tag in fields:
            mean_square = sum_of_squares(fields[tag]) / fields[tag].size
            facts[f"{label}-params-stddev"] = np.sqrt(mean_square)
    for tag in fields.keys() & {"Scales", "Bias"}:
        facts[f"{tag.lower()}-mean"] = fields[tag].mean(dtype=float)
        facts[f"{tag.lower()}-stddev"] = fields[tag].std(dtype=float)
    facts |= {label: fields[tag] for tag, label in _LABELS.items() if tag in fields}
    return [f"{label}={value:g}" for label, value in facts.items()]
