from typing import Any

from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.lattice._posteriors import accuracy_arguments, accuracy_posteriors


@kaldi_command("lattice-to-smbr-post")
@accuracy_arguments
def main(**arguments: Any) -> None:
    """Write signed transition-id posteriors for sMBR, the expected number of right pdfs.

    e.g.: lattice-to-smbr-post --acoustic-scale=0.1 1.mdl ark:1.ali ark:1.lats ark:1.post
    """
    accuracy_posteriors("smbr", **arguments)
