"""The settings of a sequence criterion."""

from dataclasses import dataclass
from math import isfinite

from kaldi_py.errors import KaldiError

FLOAT32_UNDERFLOW = 2.0**-150
CRITERIA = "mmi", "mpfe", "smbr"
ACCURACY_CLASSES = "auto", "senone", "phone", "monophone"


@dataclass(frozen=True)
class CriterionOptions:
    criterion: str = "smbr"
    """One of CRITERIA, or "none" for the occupancies themselves."""
    acoustic_scale: float = 0.1
    boost: float = 0.0
    drop_frames: bool = False
    one_silence_class: bool = False
    silence_phones: tuple[int, ...] = ()
    lm_scale: float = 1.0
    old_acoustic_scale: float = 0.0
    """Weight on the acoustic costs stored in the lattice."""
    drop_threshold: float = FLOAT32_UNDERFLOW
    """`drop_frames` drops a frame whose reference pdf has no more occupancy than this."""
    word_penalty: float = 0.0
    boost_any_criterion: bool = False
    """Kaldi's trainers boost only MMI."""
    accuracy_class: str = "auto"
    smoothing: float = 0.0
    """The share of cross-entropy in the objective."""
    realign: bool = False
    realign_reference: bool = False
    silence_arcs: bool = False
    silence_arc_cost: float = 0.15
    transition_scale: float = 1.0
    self_loop_scale: float = 0.1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, float) and not isfinite(value):
                raise KaldiError(f"--{name.replace('_', '-')} must be finite, not {value}.")
        if self.criterion not in (*CRITERIA, "none"):
            raise KaldiError(f"--criterion must be {', '.join(CRITERIA)}, not {self.criterion}.")
        if self.accuracy_class not in ACCURACY_CLASSES:
            raise KaldiError(f"--accuracy-class must be one of {', '.join(ACCURACY_CLASSES)}.")
        if not 0 <= self.smoothing <= 1:
            raise KaldiError(f"--smoothing must be between 0 and 1, not {self.smoothing}.")
        if self.silence_arcs and not self.silence_phones:
            raise KaldiError("--silence-arcs needs --silence-phones; it adds the first of them.")
        if self.criterion == "mmi" and self.realign_reference and not self.realign:
            raise KaldiError(
                "With MMI, --realign-reference needs --realign. Otherwise the reference escapes to "
                "states that the lattice lacks, and training diverges."
            )
        if self.rewrites_arcs and self.old_acoustic_scale:
            raise KaldiError(
                "--realign and --silence-arcs need all acoustic scores to be new, since the "
                "lattice has none for the paths that they make."
            )

    @property
    def rewrites_arcs(self) -> bool:
        return self.realign or self.silence_arcs

    @property
    def aligns(self) -> bool:
        return self.rewrites_arcs or self.realign_reference
