"""Join recordings of the Free Spoken Digit Dataset into noisy strings of digits.

Writes train/, dev/ and test/, each with wav.scp, text and utt2spk. The sets have the same
speakers but no recording in common. Every random choice is seeded.
"""

import argparse
import http.client
import io
import lzma
import re
import shutil
import sys
import tarfile
import urllib.request
import wave
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

RATE = 8000
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
# The takes of each set, and how often each recording is used, in other company and other noise.
SETS = {"test": (range(10), 3), "dev": (range(10, 20), 5), "train": (range(20, 50), 4)}
DIGITS_PER_STRING = 3, 7
SNR_DB = 0, 15
SPEECH_RMS = 1500
RECORDING = re.compile(r"(\d)_([A-Za-z]+)_(\d+)\.wav", re.ASCII)
MARKER = "made_from_fsdd"


def download(url: str, archive: Path) -> None:
    print(f"Downloading {url}", flush=True)
    archive.parent.mkdir(parents=True, exist_ok=True)
    partial = archive.with_suffix(".partial")
    try:
        with urllib.request.urlopen(url, timeout=60) as source, partial.open("wb") as file:
            shutil.copyfileobj(source, file)
    except (OSError, ValueError, http.client.HTTPException) as error:
        sys.exit(f"Cannot download {url}: {error}. Fetch it yourself and give it with --data.")
    list(archive_files(partial))  # A cut-off download must not be kept for the next run.
    partial.rename(archive)


def archive_files(path: Path) -> Iterator[tuple[str, bytes]]:
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = Path(member.name).name
                if member.isfile() and RECORDING.fullmatch(name):
                    yield name, archive.extractfile(member).read()
    except (tarfile.TarError, EOFError, OSError, lzma.LZMAError, zlib.error):
        sys.exit(f"{path} is not a whole tar archive.")


def recording_files(place: Path, url: str) -> Iterator[tuple[str, bytes]]:
    if place.is_file():
        return archive_files(place)
    if re.search(r"\.(tar|tgz|gz|xz|bz2)$", place.name):
        sys.exit(f"{place} does not exist.")
    paths = [*place.glob("*.wav"), *place.glob("recordings/*.wav")]
    if paths := [path for path in paths if RECORDING.fullmatch(path.name)]:
        return ((path.name, path.read_bytes()) for path in paths)
    if not (archives := sorted(place.glob("fsdd.tar.?z"))):
        download(url, place / "fsdd.tar.gz")
    return archive_files(archives[0] if archives else place / "fsdd.tar.gz")


def samples_of(name: str, data: bytes) -> np.ndarray:
    try:
        with wave.open(io.BytesIO(data)) as file:
            channels, width, rate, count = file.getparams()[:4]
            frames = file.readframes(count)
    except (wave.Error, EOFError, RuntimeError):
        sys.exit(f"{name} is not a PCM wav file.")
    if (channels, width, rate) != (1, 2, RATE):
        sys.exit(
            f"{name} has {channels} channel(s) of {8 * width} bits at {rate} Hz, "
            f"not one of 16 bits at {RATE} Hz."
        )
    if len(frames) != 2 * count or not any(frames):
        sys.exit(f"{name} is cut short or silent.")
    return np.frombuffer(frames, "<i2").astype(float)


def noisy_string(recordings: list[np.ndarray], random: np.random.Generator) -> np.ndarray:
    """Join the recordings at one loudness, with pauses, in noise from white to brown."""

    def pause(shortest: float, longest: float) -> np.ndarray:
        return np.zeros(int(RATE * random.uniform(shortest, longest)))

    parts = [pause(0.1, 0.3)]
    for samples in recordings:
        parts += [(samples - samples.mean()) / max(samples.std(), 1), pause(0, 0.1)]
    speech = np.concatenate([*parts, pause(0.1, 0.2)])

    size = 1 << len(speech).bit_length()
    hertz = np.maximum(np.fft.rfftfreq(size, 1 / RATE), 100)
    spectrum = np.fft.rfft(random.standard_normal(size)) / hertz ** random.uniform(0, 1)
    noise = np.fft.irfft(spectrum)[: len(speech)]
    mixed = speech + noise / noise.std() / 10 ** (random.uniform(*SNR_DB) / 20)
    return np.clip(SPEECH_RMS * mixed, -32768, 32767).astype("<i2")


def write_set(folder: Path, recordings: dict[tuple[str, int, int], np.ndarray]) -> None:
    takes, uses = SETS[folder.name]
    random = np.random.default_rng(takes.start)
    keys = sorted(key for key in recordings if key[2] in takes)
    if not keys:
        sys.exit(f"There are no recordings of takes {takes[0]} to {takes[-1]} for {folder.name}.")
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "wav").mkdir(parents=True)
    (folder / MARKER).touch()
    tables: dict[str, list[str]] = {"wav.scp": [], "text": [], "utt2spk": []}
    for speaker in sorted({key[0] for key in keys}):
        own = [key for key in keys if key[0] == speaker] * uses
        own = [own[index] for index in random.permutation(len(own))]
        while own:
            count = random.integers(*DIGITS_PER_STRING, endpoint=True)
            string, own = own[:count], own[count:]
            name = f"{speaker}-{folder.name}{len(tables['text']):04}"
            path = folder / "wav" / f"{name}.wav"
            with wave.open(str(path), "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                file.writeframes(noisy_string([recordings[key] for key in string], random))
            tables["wav.scp"].append(f"{name} {path}\n")
            tables["text"].append(f"{name} {' '.join(WORDS[key[1]] for key in string)}\n")
            tables["utt2spk"].append(f"{name} {speaker}\n")
    for table, lines in tables.items():
        (folder / table).write_text("".join(sorted(lines)))
    print(f"  {folder}: {len(tables['text'])} utterances, {len(keys) * uses} words")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True, help="an archive to download, if need be")
    parser.add_argument("recordings", type=Path, help="a folder or a tar archive")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    for folder in (args.out / name for name in SETS):
        if folder.exists() and not (folder / MARKER).exists():
            sys.exit(f"{folder.absolute()} holds other data. To train on that, give --stage 1.")
    recordings = {}
    for name, data in recording_files(args.recordings, args.url):
        digit, speaker, take = RECORDING.fullmatch(name).groups()
        recordings[speaker, int(digit), int(take)] = samples_of(name, data)
    for name in SETS:
        write_set(args.out / name, recordings)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
