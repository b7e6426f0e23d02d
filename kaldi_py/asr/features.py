"""MFCC and filterbank features.

kaldi-native-fbank supplies the window and the mel filters. They are applied to blocks of frames,
which is several times faster than its own loop over single frames.
"""

import os
import zlib
from dataclasses import dataclass
from functools import cached_property

import kaldi_native_fbank as knf
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kaldi_py.asr.wave import Wave
from kaldi_py.backend.arrays import F32
from kaldi_py.errors import BadItem, KaldiError

_MAX_FRAME_SAMPLES = 1 << 16
_BLOCK_SAMPLES = 1 << 16
_FLOOR = np.finfo(np.float32).eps


@dataclass(frozen=True)
class FeatureExtractor:
    """The fields are Kaldi's options of the same names."""

    feature_type: str
    sample_frequency: float
    channel: int
    frame_length: float
    frame_shift: float
    dither: float
    preemphasis_coefficient: float
    remove_dc_offset: bool
    window_type: str
    snip_edges: bool
    num_mel_bins: int
    low_freq: float
    high_freq: float
    use_energy: bool | None
    energy_floor: float
    raw_energy: bool
    htk_compat: bool
    num_ceps: int
    cepstral_lifter: float

    def __post_init__(self) -> None:
        # The library ends the process on a bad option, so each is checked here.
        rate = self.sample_frequency
        length, shift = self._samples(self.frame_length), self._samples(self.frame_shift)
        if not (3 <= length <= _MAX_FRAME_SAMPLES and 2 <= shift <= _MAX_FRAME_SAMPLES):
            raise KaldiError(
                f"A frame of {length:g} samples and a shift of {shift:g} are out of range; "
                "--frame-length and --frame-shift are in milliseconds."
            )
        high = self.high_freq if self.high_freq > 0 else rate / 2 + self.high_freq
        if not 0 <= self.low_freq < high <= rate / 2:
            raise KaldiError(
                f"--low-freq and --high-freq give {self.low_freq:g} to {high:g} Hz, "
                f"which is not a band within 0 to {rate / 2:g} Hz."
            )
        if self.feature_type == "mfcc" and self.num_ceps > self.num_mel_bins:
            raise KaldiError(
                f"--num-ceps={self.num_ceps} exceeds --num-mel-bins={self.num_mel_bins}."
            )
        points = np.log1p(np.arange(self._fft_size // 2) * rate / self._fft_size / 700)
        first, last = np.log1p(self.low_freq / 700), np.log1p(high / 700)
        edges = np.linspace(first, last, self.num_mel_bins + 2)
        if (points.searchsorted(edges[2:]) <= points.searchsorted(edges[:-2], "right")).any():
            raise KaldiError(
                f"--num-mel-bins={self.num_mel_bins} leaves a bin empty at this frame length."
            )

    def __call__(self, key: str, wave: Wave) -> F32:
        if wave.rate != self.sample_frequency:
            raise KaldiError(
                f"Utterance {key} is sampled at {wave.rate} Hz, but --sample-frequency is "
                f"{self.sample_frequency:g}. Change the option, or resample it in wav.scp."
            )
        channels = wave.samples.shape[1]
        if self.channel >= channels or (self.channel < 0 and channels > 1):
            raise KaldiError(
                f"Utterance {key} has {channels} channel(s); choose one with --channel, from 0."
            )
        frames = self._frames(wave.samples[:, self.channel])
        random = np.random.default_rng(zlib.crc32(os.fsencode(key)))
        step = max(1, _BLOCK_SAMPLES // self._fft_size)
        padded = np.zeros((step, self._fft_size), np.float32)
        blocks = (frames[first : first + step] for first in range(0, len(frames), step))
        return np.concatenate([self._features(b, padded[: len(b)], random) for b in blocks])

    def _samples(self, milliseconds: float) -> int:
        # Rounded as the library rounds the length of its window.
        return int(np.float32(self.sample_frequency) * np.float32(0.001) * np.float32(milliseconds))

    @cached_property
    def _fft_size(self) -> int:
        return 1 << (self._samples(self.frame_length) - 1).bit_length()

    def _frames(self, samples: np.ndarray) -> np.ndarray:
        length, shift = self._samples(self.frame_length), self._samples(self.frame_shift)
        size = len(samples)
        count = (size - length) // shift + 1 if self.snip_edges else (size + shift // 2) // shift
        if count < 1:
            raise BadItem(f"its {size} samples are too few for a frame")
        if not self.snip_edges:
            samples = np.pad(samples, length, "symmetric")[length + shift // 2 - length // 2 :]
        return sliding_window_view(samples, length)[::shift][:count]

    def _features(self, frames: np.ndarray, padded: F32, random: np.random.Generator) -> F32:
        window, filters = self._tables
        signal = frames.astype(np.float32)
        if self.dither:
            signal += self.dither * random.standard_normal(signal.shape, np.float32)
        if self.remove_dc_offset:
            signal -= np.einsum("ij->i", signal)[:, None] / len(window)
        shaped = np.empty_like(signal)
        np.multiply(signal.ravel()[:-1], -self.preemphasis_coefficient, out=shaped.ravel()[1:])
        shaped[:, 0] = -self.preemphasis_coefficient * signal[:, 0]
        shaped += signal
        np.multiply(shaped, window, out=padded[:, : len(window)])
        # Only a normalised transform stays in single precision.
        spectrum = np.fft.rfft(padded, norm="ortho").view(np.float32)
        feats = np.log(np.maximum(np.square(spectrum, out=spectrum) @ filters, _FLOOR))

        mfcc = self.feature_type == "mfcc"
        if mfcc:
            feats = feats @ self._cosines
        if mfcc if self.use_energy is None else self.use_energy:
            measured = signal if self.raw_energy else padded
            energy = np.vecdot(measured, measured).clip(max(_FLOOR, self.energy_floor))
            feats = np.column_stack([np.log(energy), feats[:, int(mfcc) :]])
        elif not mfcc:
            return feats
        elif self.htk_compat:
            feats[:, 0] *= 2**0.5
        return np.roll(feats, -1, axis=1) if self.htk_compat else feats

    @cached_property
    def _tables(self) -> tuple[F32, F32]:
        """The window, and the filters' weights on the squared real and imaginary parts."""
        frames, mel = knf.FrameExtractionOptions(), knf.MelBanksOptions()
        frames.samp_freq, frames.frame_length_ms = self.sample_frequency, self.frame_length
        frames.window_type = self.window_type
        mel.num_bins, mel.low_freq, mel.high_freq = self.num_mel_bins, self.low_freq, self.high_freq
        filters = self._fft_size * knf.MelBanks(mel, frames).get_matrix().T.repeat(2, axis=0)
        return np.array(knf.FeatureWindowFunction(frames).window, np.float32), filters

    @cached_property
    def _cosines(self) -> F32:
        """The orthonormal cosine transform, liftered."""
        bins, order, lifter = self.num_mel_bins, np.arange(self.num_ceps), self.cepstral_lifter
        scale = np.sqrt(np.where(order, 2, 1) / bins)
        if lifter:
            scale *= 1 + lifter / 2 * np.sin(np.pi * order / lifter)
        angles = np.outer(np.arange(bins) + 0.5, order) * np.pi / bins
        return (scale * np.cos(angles)).astype(np.float32)
