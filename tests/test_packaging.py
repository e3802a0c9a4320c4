"""Installed from a wheel or a git URL, tracer works away from this checkout. pip fetches setuptools to build it."""

import ast
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

import tracer
from tracer.backends.providers import WEBGPU_RELEASES

ROOT = Path(__file__).parents[1]
INSTALLED_AS = {"tracer": "tracer", "ir": "tracer/ir", "backends": "tracer/backends"}
# A git hook's variables would point these commands at the real repository.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}

USER_PROGRAM = """
import json, sys
import numpy as np
import backends, ir, tracer

def total_of_squares(x):
    total = 0.0
    for value in x:
        total += value * value
    return total

for kernels in (True, False):
    compiled = tracer.function(total_of_squares, strict=True, options={"kernels": kernels})
    assert compiled(np.arange(4.0)) == 14
compiled.export("squares.onnx", np.arange(4.0))
assert ir.OWNER == backends.OWNER == "user"
print(json.dumps([module.__file__ for name, module in sys.modules.items() if name.split(".")[0] == "tracer"]))
"""

pytestmark = pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs a git checkout")


def run(*command, cwd=None, **variables):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments):
    run(sys.executable, "-m", "pip", *arguments, "--no-deps")


@pytest.fixture(scope="module")
def tracked():
    return [Path(name) for name in run("git", "ls-files", "-z", cwd=ROOT).split("\0") if (ROOT / name).is_file()]


@pytest.fixture(scope="module")
def repository(tracked, tmp_path_factory):
    """The tracked files as they are now, committed or not, so that nothing left over from a build is packaged."""
    folder = tmp_path_factory.mktemp("repository")
    for file in tracked:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, folder / file)
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    for command in [("init",), ("add", "."), (*identity, "commit", "-m", "Snapshot")]:
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", repository, "--wheel-dir", folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(params=["wheel", "git URL"])
def requirement(request, repository):
    return request.getfixturevalue("wheel") if request.param == "wheel" else f"git+{repository.as_uri()}"


@pytest.mark.downloads
def test_wheel_holds_every_package_file_and_nothing_else(wheel, tracked):
    sources = [file.parts for file in tracked if file.parts[0] in INSTALLED_AS]
    with zipfile.ZipFile(wheel) as archive:
        packaged = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packaged == {"/".join([INSTALLED_AS[top], *rest]) for top, *rest in sources}


@pytest.mark.downloads
def test_installed_copy_works_beside_a_users_ir_and_backends(requirement, tmp_path):
    site, project = tmp_path / "site", tmp_path / "project"
    pip("install", requirement, "--target", site, "--no-compile")
    project.mkdir()
    for module in ("ir.py", "backends.py"):
        (project / module).write_text('OWNER = "user"\n')
    (project / "main.py").write_text(USER_PROGRAM)

    imported = json.loads(run(sys.executable, "main.py", cwd=project, PYTHONPATH=str(site)))

    # Every module is checked, since an editable install of this checkout would supply any that the copy lacks.
    assert imported
    assert [file for file in imported if not Path(file).is_relative_to(site)] == []
    assert (project / "squares.onnx").exists()


def test_the_version_is_that_of_the_package():
    assert tracer.__version__ == importlib.metadata.version("numpy-tracer")


def test_the_extra_allows_the_releases_that_webgpu_runs_on():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    assert extras["webgpu"] == [f"{name}>={first},<{end}" for name, (first, end) in WEBGPU_RELEASES.items()]


def test_the_stub_lists_the_public_names():
    stub = ast.parse(Path(tracer.__file__).with_suffix(".pyi").read_text("utf-8"))
    listed = {alias.name: line.module for line in stub.body for alias in getattr(line, "names", ())}
    assert listed == dict.fromkeys(tracer._MODULES, "tracer") | {n: f"tracer.{m}" for n, m in tracer._HOMES.items()}
