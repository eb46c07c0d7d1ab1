"""Fixtures for the tests that use Tarn from outside: the command, the reference data, an S3."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import pytest

import manual
import servers

ROOT = Path(__file__).resolve().parent.parent
COMMAND = Path(os.environ.get("TARN_COMMAND", ROOT / "build" / "bin" / "tarn"))
SHARED = ROOT.parent / "shared"


class Tarn:
    """Runs the command in a test's own folder, with a cache of its own."""

    def __init__(self, folder, cache):
        self.command = COMMAND
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "TARN_"))}
        self.env.pop("COLUMNS", None)
        self.env |= {"TARN_CACHE_DIR": str(cache), "AWS_EC2_METADATA_DISABLED": "true"}
        self.started = []

    def __call__(self, *arguments, stdin="", status=0, binary=False):
        """Runs to the end and checks the exit status (None: any). Line ends are left alone."""
        result = subprocess.run(
            [self.command, *map(str, arguments)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            cwd=self.folder,
            env=self.env,
            timeout=300,
            check=False,
        )
        result.stderr = result.stderr.decode()
        assert status in (None, result.returncode), f"exit {result.returncode}: {result.stderr}"
        if not binary:
            result.stdout = result.stdout.decode()
        return result

    def rows(self, *arguments, **options):
        """What the command prints, as a list of dicts."""
        lines = self(*arguments, "--output", "jsonl", **options).stdout.split("\n")
        return [json.loads(line) for line in lines if line]

    def count(self, table, *arguments):
        return int(self("scan", table, "--count", *arguments).stdout)

    def error(self, *arguments, **options):
        """The message of a command that must fail."""
        return self(*arguments, status=2, **options).stderr

    def start(self, *arguments, **options):
        """A subprocess.Popen, which is killed at the end of the test if it still runs."""
        command = [self.command, *map(str, arguments)]
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=self.env, **options))
        return self.started[-1]

    def stop_all(self):
        for process in self.started:
            process.kill()
            process.wait()


def _tarn(folder, tmp_path_factory):
    assert COMMAND.exists(), f"{COMMAND} is missing; run make"
    runner = Tarn(folder, tmp_path_factory.mktemp("cache"))
    yield runner
    runner.stop_all()


@pytest.fixture
def tarn(tmp_path, tmp_path_factory):
    """The command, run in `tmp_path`: `tarn("import", "t", "-", stdin="a\\n1\\n")`."""
    yield from _tarn(tmp_path, tmp_path_factory)


@pytest.fixture(scope="module")
def module_tarn(tmp_path_factory):
    """Like `tarn`, for tables that a module's tests share."""
    yield from _tarn(tmp_path_factory.mktemp("module"), tmp_path_factory)


@pytest.fixture
def shell(tarn):
    """A bash in `tarn`'s folder, which follows the manual's examples."""
    with manual.shell(tarn.command, tarn.folder, tarn.env) as started:
        yield started


@pytest.fixture(scope="session")
def root():
    """The checkout."""
    return ROOT


@pytest.fixture(scope="session")
def shared():
    """The read-only reference tables and data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip(f"no reference data in {SHARED}")
    return SHARED


@pytest.fixture(scope="session", name="wait_until")
def wait_until_fixture():
    return servers.wait_until


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """A real S3 server on loopback, for the whole run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with servers.minio(tmp_path_factory.mktemp("minio")) as server:
            yield server


@pytest.fixture
def bucket(minio, tarn):
    """The s3:// URL of an empty bucket, which `tarn` is set up to reach."""
    name = f"test-{uuid.uuid4().hex}"
    minio.filesystem().create_dir(name)
    tarn.env |= minio.env
    return f"s3://{name}"
