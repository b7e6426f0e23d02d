import wave

import numpy as np
import pytest
from support import ROOT, Shell

# "a" begins like "ab", "to" sounds like "two", and "hush" like the optional silence.
LEXICON = "a x\nab x y\nab x y y\nto y z\ntwo y z\nhush sil\nzoë z x z\n"


@pytest.fixture(scope="session")
def mono(tmp_path_factory):
    """A folder with a lang/ for LEXICON, its unigram graph, transcripts and log-likelihoods."""
    folder = tmp_path_factory.mktemp("mono")
    (folder / "lexicon.txt").write_text(LEXICON)
    (folder / "text").write_text("u1 a ab to\nu2 zoë two hush a\nu3\nu4 ab ab\n")
    random = np.random.default_rng(0)
    with (folder / "loglikes").open("w") as file:
        for key in "u1", "u2", "u3", "u4":
            rows = 10 * random.standard_normal((60, 12))
            print(key, "[", "\n".join(" ".join(map(str, row)) for row in rows), "]", file=file)
    Shell(folder, ROOT / "bin")(
        "make-mono-lang lexicon.txt lang && make-mono-graph --text=ark:text lang HCLG.fst"
    )
    return folder


@pytest.fixture
def write_wav(tmp_path):
    def write(name, seconds=0.5, rate=8000, channels=1):
        random = np.random.default_rng(len(name))
        samples = random.normal(100, 2000, int(seconds * rate) * channels).astype("<i2")
        with wave.open(str(tmp_path / name), "wb") as file:
            file.setparams((channels, 2, rate, 0, "NONE", ""))
            file.writeframes(samples.tobytes())
        return tmp_path / name

    return write
