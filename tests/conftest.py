"""Fixtures that run our commands, and real Kaldi's, the way a user does: from a shell."""

import os
import shutil
from pathlib import Path

import pytest
from support import DIGITS, ROOT, Shell


@pytest.fixture(scope="session")
def digits():
    """The embedded data set."""
    return DIGITS


@pytest.fixture(scope="session")
def kaldi_bin():
    """The folder of real Kaldi's programs: $KALDI_BIN, or the Kaldi on PATH."""
    found = shutil.which("fstisstochastic", path=os.environ.get("KALDI_BIN"))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Set KALDI_BIN to test with Kaldi.")
    return Path(found).parent


@pytest.fixture
def ours(tmp_path):
    """A shell in the test's own folder, with our commands first on PATH."""
    return Shell(tmp_path, ROOT / "bin")


@pytest.fixture
def kaldi(tmp_path, kaldi_bin):
    """A shell in the same folder, with real Kaldi first on PATH."""
    return Shell(tmp_path, kaldi_bin)
