"""16-bit PCM audio in RIFF files, and the `segments` files that cut it into utterances."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from kaldi_py.asr.text import fields
from kaldi_py.errors import KaldiError
from kaldi_py.io.codecs import Codec
from kaldi_py.io.streams import read_lines
from kaldi_py.io.tables import RandomTable
from kaldi_py.io.tokens import Reader, Writer, quote

_PCM, _EXTENSIBLE = 1, 0xFFFE
# A program that writes to a pipe cannot go back to the header, so it claims 0 or about 2 GB.
_UNKNOWN_SIZE = 0x7FFF0000
_MAX_OVERSHOOT_SECONDS = 0.5


@dataclass(frozen=True)
class Wave:
    rate: int
    samples: np.ndarray
    """int16, time by channel."""


def read_wave(reader: Reader) -> Wave:
    head = reader.peek(12)
    if head[:4] + head[8:] != b"RIFFWAVE":
        raise reader.error(f"expected a wav file, but found {quote(head)}")
    reader.take(len(head))
    rate = channels = 0
    while (chunk := reader.unpack("<4sI"))[0] != b"data":
        name, size = chunk
        if name == b"fmt " and size >= 16:
            encoding, channels, rate, bits = reader.unpack("<HHI6xH")
            if encoding not in (_PCM, _EXTENSIBLE) or bits != 16:
                raise reader.error(
                    f"the audio has {bits} bits and encoding {encoding}, not 16-bit PCM; "
                    "convert it in wav.scp, as in 'sox FILE -t wav -e signed -b 16 - |'"
                )
            size -= 16
        reader.take(size + size % 2)
    if not (rate and channels):
        raise reader.error("the wav header gives no sample rate or no channels")
    size = chunk[1]
    if not 0 < size < _UNKNOWN_SIZE:
        reader.fill(1 << 40)
        size = len(reader.buffered())
    samples = np.frombuffer(reader.take(size), "<i2", size // (2 * channels) * channels)
    return Wave(rate, samples.reshape(-1, channels))


def _refuse_to_write(writer: Writer, wave: Wave) -> NoReturn:
    raise KaldiError("Audio can be read but not written.")


WAVE = Codec(read_wave, _refuse_to_write, marked=False)


def read_segments(rxfilename: str, wav_rspecifier: str) -> Iterator[tuple[str, Wave]]:
    """Yield the utterance for each line of `utterance recording start end`; -1 is the end."""
    held, wave = "", None
    with RandomTable(wav_rspecifier, WAVE) as recordings:
        for number, line in read_lines(rxfilename):
            place = f"{rxfilename}, line {number}"
            try:
                key, recording, *times = fields(line)
                start, end = map(float, times)
            except ValueError:
                raise KaldiError(
                    f"{place}: expected an utterance, a recording, a start and an end, "
                    f"but found {quote(line)}."
                ) from None
            if recording != held:
                held, wave = recording, recordings.get(recording)
            if wave is None:
                raise KaldiError(f"{place}: {wav_rspecifier} has no recording {recording}.")
            seconds = len(wave.samples) / wave.rate
            end = seconds if end == -1 else end
            if not 0 <= start < end <= seconds + _MAX_OVERSHOOT_SECONDS:
                raise KaldiError(
                    f"{place}: {start:g} to {end:g} is not within the {seconds:g} seconds "
                    f"of {recording}."
                )
            first, stop = (math.floor(time * wave.rate + 0.5) for time in (start, end))
            yield key, Wave(wave.rate, wave.samples[first:stop])
