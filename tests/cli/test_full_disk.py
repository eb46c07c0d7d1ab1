"""A file system that really fills up: a small tmpfs, mounted where only this test sees it."""

import hashlib
import subprocess

import pytest

PRIVATELY = ["unshare", "--map-root-user", "--mount", "bash", "-euc"]
MOUNT = "mount -t tmpfs -o size=300k tmpfs small\n"


@pytest.fixture
def on_small_disk(tarn):
    (tarn.folder / "small").mkdir()
    if subprocess.run([*PRIVATELY, MOUNT], cwd=tarn.folder, check=False).returncode != 0:
        pytest.skip("this user cannot mount a tmpfs")
    rows = "".join(f"{i},{hashlib.sha256(bytes(i % 5000)).hexdigest()}{i}\n" for i in range(50_000))
    (tarn.folder / "big.csv").write_text("k,v\n" + rows)

    def run(script):
        command = [*PRIVATELY, MOUNT + script, tarn.command]
        done = subprocess.run(
            command, cwd=tarn.folder, env=tarn.env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_a_write_fails_whole_and_the_table_goes_on(on_small_disk):
    done = on_small_disk("""
        printf 'k,v\\n1,a\\n' | $0 import small/t - --key k
        $0 import small/t big.csv && exit 1
        printf 'k,v\\n2,b\\n' | $0 import small/t -
        $0 check small/t >&2
        $0 scan small/t
    """)
    assert "No space left" in done.stderr
    assert done.stdout == "k,v\n1,a\n2,b\n"


def test_lookups_do_without_their_cache(tarn, on_small_disk):
    tarn("import", "t", "big.csv", "--key", "k")
    done = on_small_disk("TARN_CACHE_DIR=small TARN_CACHE_SIZE=1gb $0 get t --keys big.csv")
    assert done.stdout == (tarn.folder / "big.csv").read_text()
