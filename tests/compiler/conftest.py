import kaldiio
import numpy as np
import pytest
from compiler.configs import CONFIGS
from support import DIGITS, ROOT, Shell

LENGTHS = {"a1": 131, "a2": 1, "b1": 50, "b2": 7, "c1": 102}


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """A folder with NAME.raw for each config, features, and i-vectors of each kind."""
    folder, random = tmp_path_factory.mktemp("compiler"), np.random.default_rng(0)
    speech = (matrix for _, matrix in kaldiio.load_ark(str(DIGITS / "test/feats.ark")))
    tables = {
        "feats": {key: np.resize(next(speech), (rows, 13)) for key, rows in LENGTHS.items()},
        "vectors": {key: random.normal(size=3) for key in LENGTHS},
        "speakers": {key: random.normal(size=3) for key in "abc"},
        "online": {key: random.normal(size=(-(-n // 10), 3)) for key, n in LENGTHS.items()},
    }
    for name, table in tables.items():
        kaldiio.save_ark(str(folder / f"{name}.ark"), {k: np.float32(v) for k, v in table.items()})
    (folder / "utt2spk").write_text("".join(f"{key} {key[0]}\n" for key in LENGTHS))
    for name, config in CONFIGS.items():
        Shell(folder, ROOT / "bin")(f"nnet3-init - {name}.raw", stdin=config.encode())
    return folder


@pytest.fixture
def linked(made, tmp_path):
    """The test's own folder, with links to those files."""
    for path in made.iterdir():
        (tmp_path / path.name).symlink_to(path)
    return tmp_path
