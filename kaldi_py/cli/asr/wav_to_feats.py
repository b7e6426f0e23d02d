from typing import Any

import click

from kaldi_py.asr.wave import WAVE, read_segments
from kaldi_py.cli.asr._shared import NOT_NEGATIVE, POSITIVE
from kaldi_py.cli.command import kaldi_command
from kaldi_py.cli.logs import progress
from kaldi_py.cli.options import flag
from kaldi_py.cli.utterances import Utterances
from kaldi_py.io.codecs import MATRIX
from kaldi_py.io.tables import TableWriter, read_table

_WINDOWS = click.Choice(["povey", "hamming", "hanning", "rectangular", "sine", "blackman"])


@kaldi_command("wav-to-feats")
@click.option(
    "--feature-type", default="mfcc", type=click.Choice(["mfcc", "fbank"]), help="What to compute."
)
@click.option("--segments", default="", help="File of 'utterance recording start end' lines.")
@click.option(
    "--sample-frequency", default=16000.0, type=POSITIVE, help="The rate that all audio must have."
)
@click.option("--channel", default=-1, type=click.IntRange(-1), help="From 0; -1 expects mono.")
@click.option("--frame-length", default=25.0, type=POSITIVE, help="In milliseconds.")
@click.option("--frame-shift", default=10.0, type=POSITIVE, help="In milliseconds.")
@click.option("--dither", default=1.0, type=NOT_NEGATIVE, help="Random noise added to samples.")
@click.option(
    "--preemphasis-coefficient", default=0.97, type=click.FloatRange(0, 1), help="0 turns it off."
)
@flag("--remove-dc-offset", True, "Subtract each frame's mean.")
@click.option("--window-type", default="povey", type=_WINDOWS, help="The shape of the window.")
@flag("--snip-edges", True, "Make only frames that lie wholly inside the audio.")
@click.option("--num-mel-bins", default=23, type=click.IntRange(3, 4096), help="Number of filters.")
@click.option("--low-freq", default=20.0, help="Where the lowest filter begins, in Hz.")
@click.option("--high-freq", default=0.0, help="Where the highest ends; if <= 0, from Nyquist.")
@click.option(
    "--use-energy",
    default=None,
    type=bool,
    help="Put the log energy in place of C0 (the default) or beside the filters (not the default).",
)
@click.option(
    "--energy-floor", default=0.0, type=click.FloatRange(0, 1e30), help="Absolute floor on energy."
)
@flag("--raw-energy", True, "Take the energy before pre-emphasis and the window.")
@flag("--htk-compat", False, "Put the energy or C0 last, and scale C0 as HTK does.")
@click.option("--num-ceps", default=13, type=click.IntRange(1), help="MFCC: cepstra, with C0.")
@click.option("--cepstral-lifter", default=22.0, type=NOT_NEGATIVE, help="MFCC: liftering.")
@click.argument("wav_rspecifier")
@click.argument("feats_wspecifier")
def main(wav_rspecifier: str, feats_wspecifier: str, segments: str, **settings: Any) -> None:
    """Compute MFCC or log filterbank features from 16-bit wav files.

    The options are those of Kaldi's compute-mfcc-feats and compute-fbank-feats, without VTLN,
    resampling and HTK output. Needs the extra 'asr'.

    e.g.: wav-to-feats --config=conf/mfcc.conf scp:data/train/wav.scp ark:feats.ark
    """
    from kaldi_py.asr.features import FeatureExtractor

    extract = FeatureExtractor(**settings)
    waves = (
        read_segments(segments, wav_rspecifier) if segments else read_table(wav_rspecifier, WAVE)
    )
    utterances = Utterances(segments or wav_rspecifier)
    with TableWriter(feats_wspecifier, MATRIX) as writer:
        for key, wave in progress(waves, "utterances"):
            with utterances.attempt(key):
                writer[key] = extract(key, wave)
        utterances.finish()
