"""The quick, seeded version of the fuzzer."""

import re

from fuzz.targets import TARGETS
from support import ROOT


def test_damaged_files_give_no_crash_hang_or_traceback(ours, kaldi_bin):
    ours.env |= {"KALDI_BIN": str(kaldi_bin), "PYTHONPATH": f"{ROOT}:{ROOT}/tests"}
    result = ours.run("python -m fuzz.run --cases=100 .")
    assert result.status == 0, result.text + result.log[-3000:]
    assert re.findall(r"(\S+): ran 100 cases", result.text) == list(TARGETS)
