"""The command as a process, and as an installed package."""

import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import venv

import pytest

from pipelines import command_line
from tft_ext import cli

ROOT = pathlib.Path(__file__).parents[2]
ROWS = "a,b,c\n0,0,1\n4,0,1\n2,-1,1\n2,1,1\n"
PCA = ["pca", "rows.csv", "--components", "2", "--output", "out"]


def check(*words):
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_help_loads_neither_tensorflow_nor_beam():
    done = check(sys.executable, "-X", "importtime", "-m", "tft_ext.cli", "pca", "--help")
    assert "--components" in done.stdout
    assert "tensorflow" not in done.stderr
    assert "apache_beam" not in done.stderr


def test_a_terminated_job_leaves_nothing():
    pathlib.Path("rows.csv").write_text(ROWS)
    words = [sys.executable, "-m", "tft_ext.cli", *PCA]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as job:
        while job.poll() is None and not list(pathlib.Path().glob("out/*/tmp")):
            time.sleep(0.01)
        job.send_signal(signal.SIGTERM)
        assert "interrupted" in job.stderr.read()
    assert job.returncode == 130
    assert not os.path.exists("out")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_works_quietly_outside_the_checkout(tmp_path, source):
    project = tmp_path / "project"
    shutil.copytree(ROOT / "tft_ext", project / "tft_ext", ignore=shutil.ignore_patterns("*.pyc"))
    for path in [ROOT / "setup.py", ROOT / "pyproject.toml", *ROOT.glob("README.md")]:
        shutil.copy(path, project)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    if source == "wheel":
        check(*pip, "wheel", "--no-deps", "--wheel-dir", "dist", project)
        (requirement,) = tmp_path.glob("dist/*.whl")
    else:
        git = ["git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            check(*git, *words)
        requirement = f"git+{project.as_uri()}"
    venv.create("env", symlinks=True)
    check(*pip, "--python", "env/bin/python", "install", "--no-deps", requirement)
    shutil.rmtree(project)
    # The dependencies are this environment's. Its own .pth files, which lead to the checkout, are
    # not followed from there.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert str(packages) in check("env/bin/python", "-c", "import tft_ext; print(tft_ext)").stdout

    pathlib.Path("rows.csv").write_text(ROWS)
    done = check("env/bin/tft-ext", *PCA)
    # On a slow machine, a line of progress may be due.
    assert [line for line in done.stderr.splitlines() if not line.endswith(" s)")] == []
    summary = json.loads(pathlib.Path("out/summary.json").read_text())
    assert summary["explained_variance"] == pytest.approx([2, 0.5])


def test_the_example_finds_the_wrongly_labelled_wine(monkeypatch):
    def in_this_process(line, folder):
        monkeypatch.chdir(folder)
        assert cli.main(line.split()) == 0

    monkeypatch.setattr(command_line, "tft_ext", in_this_process)
    assert command_line.main(os.getcwd())["wine"].iloc[0] == "0"
