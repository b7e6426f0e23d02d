"""An nnet1 network's weights as one vector, in file order."""

import numpy as np


def _arrays(net):
    return [record[name] for _, record in net.records() for name in net.weight_fields(record)]


def flat(net):
    return np.concatenate(_arrays(net), axis=None)


def set_flat(net, values):
    start = 0
    for array in _arrays(net):
        array[...] = values[start : start + array.size].reshape(array.shape)
        start += array.size
