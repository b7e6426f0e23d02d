import shutil

import pytest
from cli.every_command import make_inputs


@pytest.fixture(scope="session")
def job_inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    make_inputs(folder)
    return folder


@pytest.fixture
def folder(job_inputs, tmp_path, monkeypatch):
    """The working directory, with the inputs of every command's job in it."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(job_inputs, tmp_path, dirs_exist_ok=True)
