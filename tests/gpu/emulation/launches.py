"""A launch of a kernel as data, so that it can be repeated on the CPU or under a sanitizer."""

import struct
import subprocess
from dataclasses import dataclass

import numpy as np
from gpu.emulation.host_build import replay_program

RESIDENT_BLOCKS = 4


@dataclass
class Launch:
    name: str
    blocks: int
    buffers: list
    """The bytes of the arrays before the launch. Arrays that overlap share a buffer."""
    arguments: list
    """A NumPy scalar, or an array's (buffer, offset, size, dtype)."""

    @staticmethod
    def capture(name, blocks, values):
        arguments, buffers, start, end = list(values), [], 0, 0
        arrays = [(v.ctypes.data, i) for i, v in enumerate(values) if isinstance(v, np.ndarray)]
        for address, i in sorted(arrays):
            array = values[i]
            if address >= end:
                start = end = address
                buffers.append(b"")
            buffers[-1] += array.tobytes()[end - address :]
            end = max(end, address + array.nbytes)
            arguments[i] = len(buffers) - 1, address - start, array.size, array.dtype
        return Launch(name, blocks, buffers, arguments)

    def values(self, buffers=None):
        """Return the arguments, over fresh copies of the buffers."""
        copies = [bytearray(buffer) for buffer in buffers or self.buffers]
        return [
            np.frombuffer(copies[a[0]], a[3], a[2], a[1]) if isinstance(a, tuple) else a
            for a in self.arguments
        ]

    def encode(self, kernel, blocks):
        def numbers(*values):
            return struct.pack(f"{len(values)}q", *values)

        data = numbers(kernel, len(blocks), *blocks, len(self.buffers))
        data += b"".join(numbers(len(buffer)) + buffer for buffer in self.buffers)
        data += numbers(len(self.arguments))
        for a in self.arguments:
            data += numbers(*a[:2]) if isinstance(a, tuple) else numbers(-1) + a.tobytes()
        return data


def replay(launches, codes, sanitizer, last=False):
    """Run the first or the last few blocks of each launch on real threads.

    Return the sanitizer's report, and if there is none, each launch's arguments afterwards.
    """
    data = b""
    for launch in launches:
        blocks = range(launch.blocks)
        blocks = blocks[-RESIDENT_BLOCKS:] if last else blocks[:RESIDENT_BLOCKS]
        data += launch.encode(list(codes).index(launch.name), blocks)
    done = subprocess.run(
        # The sanitizers of older compilers fail at start-up in a widely randomised address space.
        ["setarch", "-R", replay_program(codes, sanitizer)],
        input=data,
        capture_output=True,
        timeout=600,
    )
    if done.returncode or done.stderr:
        return done.stderr.decode() or f"exit status {done.returncode}", []
    results, place = [], 0
    for launch in launches:
        ends = np.cumsum([place, *map(len, launch.buffers)])
        results.append(launch.values([done.stdout[a:b] for a, b in zip(ends, ends[1:])]))  # noqa: B905, RUF007
        place = ends[-1]
    return "", results
