"""The text of model weights, against C's formatting."""

import numpy as np

from kaldi_py.io.decimals import format_rows


def test_every_kind_of_number_prints_as_in_c():
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**32, 30_000).astype(np.uint32).view(np.float32)
    powers = np.float32(10.0 ** np.arange(-45, 39))
    neighbours = [np.nextafter(powers, np.float32(to)) for to in (0, np.inf)]
    short = random.integers(-9999, 9999, 20_000) * 10.0 ** random.integers(-9, 6, 20_000)
    ties = random.integers(0, 2**24, 20_000) / 2.0 ** random.integers(0, 12, 20_000)
    parts = [[0, -0.0], powers, *neighbours, short, ties, any_bits[np.isfinite(any_bits)]]
    values = np.concatenate([*parts, [np.inf, np.nan] * 7], dtype=np.float32)
    rows = values[: len(values) // 7 * 7].reshape(-1, 7)
    expected = ["  " + "".join(f"{value:.7g} " for value in row) for row in rows.tolist()]
    assert format_rows(rows).decode().split("\n") == ["", *expected]
