from typing import Any

from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.lattice._posteriors import accuracy_arguments, accuracy_posteriors


@kaldi_command("lattice-to-mpe-post")
@accuracy_arguments
def main(**arguments: Any) -> None:
    """Write signed transition-id posteriors for MPFE, the expected number of right phones.

    e.g.: lattice-to-mpe-post --acoustic-scale=0.1 1.mdl ark:1.ali ark:1.lats ark:1.post
    """
    accuracy_posteriors("mpfe", **arguments)
