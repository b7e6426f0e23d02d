"""MFCC and filterbank features, through kaldi-native-fbank."""

from dataclasses import dataclass

import kaldi_native_fbank as knf
import numpy as np

from kaldi_py.asr.wave import Wave
from kaldi_py.backend.arrays import F32
from kaldi_py.errors import BadItem, KaldiError

_MAX_FRAME_SAMPLES = 1 << 16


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
        length, shift = (rate * ms / 1000 for ms in (self.frame_length, self.frame_shift))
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
        fft_size = 1 << (int(length) - 1).bit_length()
        points = np.log1p(np.arange(fft_size // 2) * rate / fft_size / 700)
        edges = np.linspace(*np.log1p(np.array([self.low_freq, high]) / 700), self.num_mel_bins + 2)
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
        computer = self._computer()
        computer.accept_waveform(wave.rate, wave.samples[:, self.channel].astype(float).tolist())
        computer.input_finished()
        if not computer.num_frames_ready:
            raise BadItem(f"its {len(wave.samples)} samples are too few for a frame")
        return np.array([computer.get_frame(t) for t in range(computer.num_frames_ready)])

    def _computer(self) -> knf.OnlineMfcc | knf.OnlineFbank:
        mfcc = self.feature_type == "mfcc"
        options = knf.MfccOptions() if mfcc else knf.FbankOptions()
        frames, mel = options.frame_opts, options.mel_opts
        frames.samp_freq, frames.preemph_coeff = self.sample_frequency, self.preemphasis_coefficient
        frames.frame_length_ms, frames.frame_shift_ms = self.frame_length, self.frame_shift
        frames.dither, frames.remove_dc_offset = self.dither, self.remove_dc_offset
        frames.window_type, frames.snip_edges = self.window_type, self.snip_edges
        mel.num_bins, mel.low_freq, mel.high_freq = self.num_mel_bins, self.low_freq, self.high_freq
        options.use_energy = mfcc if self.use_energy is None else self.use_energy
        options.energy_floor, options.raw_energy = self.energy_floor, self.raw_energy
        options.htk_compat = self.htk_compat
        if not mfcc:
            return knf.OnlineFbank(options)
        options.num_ceps, options.cepstral_lifter = self.num_ceps, self.cepstral_lifter
        return knf.OnlineMfcc(options)
