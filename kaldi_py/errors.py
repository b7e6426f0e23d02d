"""The errors that users see. Any other exception is a bug of ours."""


class KaldiError(Exception):
    """Ends the command with one ERROR line. The message names the item and the cause."""


class BadItem(KaldiError):
    """One utterance or example is unusable; the command can warn, skip it and go on."""


class NothingDone(KaldiError):
    """The input gave no result at all. As in Kaldi, the exit status is 1."""
