"""NVRTC compiles every kernel of the package for the oldest and the newest GPU that we aim at."""

import pytest

pytest.importorskip("cupy")

from gpu.emulation.kernels import compile_with_nvrtc, kernel_files, kernels_in, source

pytestmark = pytest.mark.emulated


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("file", kernel_files(), ids=lambda f: f"{f.parent.name}/{f.stem}")
def test_nvrtc_compiles(file, architecture):
    for name, kernel in kernels_in(file).items():
        binary = compile_with_nvrtc(source(kernel), architecture)
        assert binary.startswith(b"\x7fELF")
        assert name.encode() in binary
