"""Synthesise noisy connected digits at 8 kHz, as a Kaldi data folder."""

import argparse
import random
import subprocess
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Signal = NDArray[np.float64]

RATE = 8000
WORDS = ["zero", "oh", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
FLITE_VOICES = ["awb", "kal16", "rms", "slt"]
ESPEAK_VOICES = [
    f"{accent}+{variant}"
    for accent in ["en-us", "en", "en-gb-scotland", "en-029"]
    for variant in ["m1", "m3", "f2", "f4"]
]


def speak(text: str, voice: str, rng: random.Random, scratch: Path) -> Signal:
    """Return `text` spoken at a random speed and pitch; `scratch` is overwritten."""
    if voice in FLITE_VOICES:
        stretch = f"duration_stretch={rng.uniform(0.75, 1.05):.2f}"
        command = ["flite", "-voice", voice, "--setf", stretch, "-t", text, "-o", str(scratch)]
    else:
        speed, pitch = str(rng.randint(150, 210)), str(rng.randint(25, 75))
        command = ["espeak-ng", "-v", voice, "-s", speed, "-p", pitch, "-w", str(scratch), text]
    subprocess.run(command, check=True)

    # Playing faster or slower moves the formants, as another vocal tract would.
    effects = ["gain", "-6", "speed", f"{rng.uniform(0.9, 1.1):.3f}", "rate", str(RATE)]
    sox = ["sox", "-R", str(scratch), "-t", "f64", "-", *effects]
    samples = np.frombuffer(subprocess.run(sox, check=True, stdout=subprocess.PIPE).stdout)

    # Each synthesiser pads with its own amount of silence; replace it with a random one.
    loud = np.flatnonzero(abs(samples) > 0.01 * abs(samples).max())
    before, after = (int(RATE * rng.uniform(0.08, 0.2)) for _ in range(2))
    return np.pad(samples[loud[0] : loud[-1]], (before, after))


def add_noise(speech: Signal, snr_db: float, rng: random.Random) -> Signal:
    """Add noise of a random colour, whose level swells and fades at about the syllable rate."""
    size = len(speech)
    white = np.random.default_rng(rng.getrandbits(32)).standard_normal(size)
    tilt = (100 + np.fft.rfftfreq(size, 1 / RATE)) ** -rng.uniform(0, 1)
    noise = np.fft.irfft(np.fft.rfft(white) * tilt, size)
    cycles = rng.uniform(1, 4) * np.arange(size) / RATE + rng.random()
    noise *= 1 + rng.uniform(0, 0.8) * np.sin(2 * np.pi * cycles)
    gain = float(speech.std() / noise.std()) * 10 ** (-snr_db / 20)
    return speech + gain * noise


def write_wav(path: Path, signal: Signal) -> None:
    with wave.open(str(path), "wb") as wav:
        wav.setnchannels(1)
        wav.setsampwidth(2)
        wav.setframerate(RATE)
        wav.writeframes((signal * 20000 / abs(signal).max()).astype("<i2").tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="goes into every key, and seeds the random choices")
    parser.add_argument("num_utterances", type=int)
    parser.add_argument("folder", type=Path, help="receives wav/, wav.scp, text and utt2spk")
    parser.add_argument("--min-snr", type=float, required=True, help="in dB")
    parser.add_argument("--max-snr", type=float, required=True, help="in dB")
    args = parser.parse_args()

    rng = random.Random(args.name)
    (args.folder / "wav").mkdir(parents=True, exist_ok=True)
    tables: dict[str, dict[str, str]] = {"wav.scp": {}, "text": {}, "utt2spk": {}}
    for index in range(args.num_utterances):
        voice = rng.choice(FLITE_VOICES if index % 3 == 0 else ESPEAK_VOICES)
        speaker = voice.replace("-", "_").replace("+", "_")
        key = f"{speaker}-{args.name}{index:04d}"
        text = " ".join(rng.choices(WORDS, k=rng.randint(3, 7)))
        path = args.folder / "wav" / f"{key}.wav"
        snr_db = rng.uniform(args.min_snr, args.max_snr)
        write_wav(path, add_noise(speak(text, voice, rng, path), snr_db, rng))
        tables["wav.scp"][key] = str(path)
        tables["text"][key] = text
        tables["utt2spk"][key] = speaker
    for name, table in tables.items():
        (args.folder / name).write_text("".join(f"{key} {table[key]}\n" for key in sorted(table)))


if __name__ == "__main__":
    main()
