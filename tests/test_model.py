"""spin searches every state of the commit protocol's model, in model/.

TARN_LARGE_MODEL=1 adds instances of some millions of states.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

MODELS = Path(__file__).parent.parent / "model"
LARGE = bool(os.environ.get("TARN_LARGE_MODEL"))

# spin calls gcc by that name, to preprocess a model.
pytestmark = pytest.mark.skipif(
    not (shutil.which("spin") and shutil.which("gcc")), reason="needs spin and gcc"
)

SMALL_INSTANCES = ["LATE=1", "LATE=0"]
LARGE_INSTANCES = ["IDS=4", "EXPIRERS=2", "IDS=2 WINDOW=1 FOLLOW_ALL=1"]


def search(folder, model, settings, optimise="-O0"):
    """spin's report, which ends at the first fault."""

    def run(*command):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shutil.copytree(MODELS, folder, dirs_exist_ok=True)
    run("spin", *(f"-D{setting}" for setting in settings.split()), "-a", model)
    run("gcc", optimise, "-w", "-DSAFETY", "-DMEMLIM=8000", "-o", "pan", "pan.c")
    return run("./pan", "-n", "-m1000000")


@pytest.mark.parametrize("settings", SMALL_INSTANCES + (LARGE_INSTANCES if LARGE else []))
def test_no_state_of_the_protocol_has_a_fault(tmp_path, settings):
    report = search(tmp_path, "commit.pml", settings, "-O2" if LARGE else "-O0")
    assert "errors: 0" in report, report
    assert not re.search("not completed|too small|MEMLIM", report), report
    states = re.search(r"(\S+) states, stored", report)[1]
    print(f"{settings}: {states} states")
    assert float(states) > 10_000


def test_the_search_reaches_a_commit_older_than_the_fingerprints(tmp_path):
    report = search(tmp_path, "commit.pml", "FAULTS=too_old_to_know")
    assert "assertion violated  !(too_old_to_know)" in report, report


@pytest.mark.parametrize(
    ("broken_rule", "fault"),
    [
        ("BOUNDARY_BY_PLAIN_PUT", "forked"),
        ("DELETE_BEFORE_RAISING", "forked"),
        ("WRITER_READS_BOUNDARY_FIRST", "lost_write"),
        ("READER_READS_BOUNDARY_FIRST", "misled_reader"),
        ("ABSENT_MEANS_LOST", "repeated_write"),
        ("TOO_OLD_MEANS_LOST", "repeated_write"),
        ("STRAY_DELETED_AT_BOUNDARY", "forked"),
    ],
)
def test_each_rule_is_needed(tmp_path, broken_rule, fault):
    report = search(tmp_path, "commit.pml", f"{broken_rule} FAULTS={fault}")
    assert f"assertion violated  !({fault})" in report, report


@pytest.mark.parametrize("fault", ["lost_write", "forked"])
def test_the_search_finds_the_faults_of_release_0_1(tmp_path, fault):
    report = search(tmp_path, "commit_0_1.pml", f"FAULTS={fault}")
    assert f"assertion violated  !({fault})" in report, report
