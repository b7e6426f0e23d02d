"""Statistics between their two forms: files keep averages, and training adds to sums."""

import numpy as np

from kaldi_py.backend.arrays import to_host
from kaldi_py.nnet.components.statistics import Sums
from kaldi_py.nnet.document import Record

_COUNTS = {
    "Count": "count",
    "OderivCount": "deriv_count",
    "NumDimsSelfRepaired": "repaired",
    "NumDimsProcessed": "processed",
    "NumElementsClipped": "clipped",
    "NumElementsZeroed": "zeroed",
    "NumElementsProcessed": "count",
    "NumZeroingBoundaries": "boundaries",
}
_AVERAGES = {
    "ValueAvg": ("value", "count"),
    "DerivAvg": ("slope", "count"),
    "SelfRepairProb": ("repaired", "count"),
    "StatsMean": ("value", "count"),
    "StatsVar": ("squares", "count"),
    "OderivRms": ("deriv_squares", "deriv_count"),
}


def sums_of(record: Record) -> Sums:
    """Return a record's statistics, leaving out those that count nothing."""
    fields = record.fields
    sums = {key: fields[field] for field, key in _COUNTS.items() if fields.get(field)}
    for field, (key, count) in _AVERAGES.items():
        if count in sums and np.size(fields.get(field, ())):
            mean = fields[field].astype(float)
            if field == "OderivRms":
                mean = mean**2
            elif field == "StatsVar":
                mean += record["StatsMean"].astype(float) ** 2
            sums[key] = mean * sums[count]
    return sums


def store_sums(record: Record, sums: Sums) -> None:
    """Replace a record's statistics; those that are not given become zero."""
    fields = record.fields
    sums = {key: v if isinstance(v, int | float) else to_host(v) for key, v in sums.items()}
    for field in _COUNTS.keys() & fields.keys():
        fields[field] = float(sums.get(_COUNTS[field], 0))
    for field in _AVERAGES.keys() & fields.keys():
        key, count = _AVERAGES[field]
        if key in sums and sums.get(count):
            mean = sums[key] / sums[count]
            if field == "OderivRms":
                mean = np.sqrt(mean.clip(0))
            elif field == "StatsVar":
                mean -= (sums["value"] / sums[count]) ** 2
            fields[field] = mean.astype(np.float32)
        else:
            fields[field] = np.zeros_like(fields[field])


def blend_sums(record: Record, own: float, other: Sums, theirs: float) -> None:
    """Make the record's statistics a weighted sum of its own and others."""
    mine = sums_of(record)
    store_sums(record, {k: own * mine.get(k, 0) + theirs * other.get(k, 0) for k in mine | other})
