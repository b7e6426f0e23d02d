"""A folder with a model at a sound learning rate, and a few examples."""

import itertools

import pytest

from kaldi_py.io.tables import TableWriter, read_table
from kaldi_py.nnet.model import read_model
from kaldi_py.train.sequence.examples import DISCRIMINATIVE_EXAMPLE


@pytest.fixture(scope="session")
def examples(digits):
    """Sixty examples. The longest is first, so that it fixes the first Fisher estimates well."""
    table = read_table(f"ark:gunzip -c '{digits}/train/degs.ark.gz' |", DISCRIMINATIVE_EXAMPLE)
    return sorted(itertools.islice(table, 60), key=lambda item: -len(item[1].alignment))


@pytest.fixture
def write_examples(tmp_path):
    def write(name, items):
        with TableWriter(f"ark:{tmp_path / name}", DISCRIMINATIVE_EXAMPLE) as table:
            for key, example in items:
                table[key] = example

    return write


@pytest.fixture(autouse=True)
def inputs(tmp_path, digits, examples, write_examples):
    """0.mdl and degs."""
    model = read_model(str(digits / "final.mdl"))
    model.network.set_learning_rate(2e-4)
    model.write(str(tmp_path / "0.mdl"), binary=True)
    write_examples("degs", examples)
