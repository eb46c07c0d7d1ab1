"""The packages in dist/, and a root with little but an old glibc to try them in."""

import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from bundle import ENVIRONMENT, SYSROOT
from dist import VERSION
from peers import CACHE, ROOT, conda_environment


class EmptyRoot:
    """It has glibc 2.28, time zones, the test's folder and what is added. It shares the network."""

    def __init__(self, folder):
        tools = conda_environment(Path(__file__).with_name("tools.yml"), CACHE / "sandbox")
        self.folder = folder
        self.env = {"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
        self.words = [tools / "bin" / "bwrap", "--die-with-parent", "--proc", "/proc"]
        self.words += ["--dev", "/dev", "--tmpfs", "/tmp", "--bind", folder, folder]
        self.add(SYSROOT / "lib64", "/lib64")
        self.add(ENVIRONMENT / "share" / "zoneinfo", "/usr/share/zoneinfo")
        for name in ("hosts", "passwd", "group"):
            self.add(f"/etc/{name}")

    def add(self, source, target=None):
        self.words += ["--ro-bind", source, target or source]

    def command(self, *words):
        settings = [word for pair in self.env.items() for word in ("--setenv", *pair)]
        return [*self.words, "--chdir", self.folder, "--clearenv", *settings, *words]

    def __call__(self, *words, stdin="", status=0):
        """What the program prints; if it is to fail, on standard error."""
        done = subprocess.run(
            self.command(*words), input=stdin, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout


@pytest.fixture(scope="session")
def package():
    if not os.environ.get("TARN_PACKAGES"):
        pytest.skip("make test-packages runs it")

    def find(pattern):
        (found,) = (ROOT / os.environ.get("DIST", "dist")).glob(pattern.format(VERSION))
        return found

    return find


@pytest.fixture(scope="session")
def unpacked(package, tmp_path_factory):
    """The archive's one top folder."""
    folder = tmp_path_factory.mktemp("archive")
    with tarfile.open(package("tarn-{}-*.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    (top,) = folder.iterdir()
    return top


@pytest.fixture
def empty_root(package, tmp_path):
    return EmptyRoot(tmp_path)


@pytest.fixture(params=["folder", "s3"])
def warehouse(request, empty_root):
    if request.param == "folder":
        return empty_root.folder / "lake"
    empty_root.env |= request.getfixturevalue("minio").env
    return request.getfixturevalue("bucket")
