"""Typing the manual's examples into a shell, for tests."""

import os
import re
import select
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from peers import ROOT
from servers import BIN, free_port, wait_until

Block = tuple[str, str]  # Its language and its text.


def blocks(text: str) -> list[Block]:
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S)


def steps(*found: Block) -> Iterator[tuple[str, str | None]]:
    """Each `sh` block, and each `$ ` line of a `console` block with the output shown under it."""
    for language, text in found:
        if language == "sh":
            yield text, None
        elif language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M)


def recipe(title: str) -> str:
    """That section of docs/recipes.md, with free ports in place of the server's usual ones."""
    page = (ROOT / "docs" / "recipes.md").read_text()
    section = page.split(f"\n## {title}\n")[1].split("\n## ")[0]
    ports = {usual: str(free_port()) for usual in ("6380", "8080")}
    return re.sub("|".join(ports), lambda usual: ports[usual[0]], section)


class Shell:
    """One bash, so that variables and background jobs last from step to step."""

    def __init__(self, process: "subprocess.Popen[str]", scratch: Path):
        self._process, self._scratch = process, scratch
        self._has_jobs = False

    def follow(self, *found: Block) -> None:
        """Runs the steps, which must succeed and print what the page shows."""
        for script, shown in steps(*found):
            if shown and self._has_jobs:
                self._await_output(script, shown)
            else:
                status, printed = self._run(script)
                assert status == 0, f"{script}\n{self._errors()}"
                assert shown in (None, printed), f"{script}\n{printed}"
            self._has_jobs |= bool(re.search(r" &$", script, re.M))

    def _await_output(self, script: str, shown: str) -> None:
        """A step that shows output only reads, so it can be repeated until the jobs catch up."""
        with suppress(TimeoutError):
            wait_until(lambda: self._run(script) == (0, shown), 120)
            return
        raise AssertionError(f"{script}\n{self._run(script)}\n{self._errors()}")

    def _run(self, script: str) -> tuple[int, str]:
        """A status that is 0 only if every command succeeded, and what was printed."""
        assert self._process.stdin and self._process.stdout
        output = self._scratch / "output"
        output.unlink(missing_ok=True)  # A background job may hold the last one open.
        step = f"failed=0; {{ {script}\n}} > '{output}' < /dev/null; echo $(($? | failed))"
        print(step, file=self._process.stdin, flush=True)
        assert select.select([self._process.stdout], [], [], 120)[0], f"{script} does not end"
        lines = output.read_text().splitlines()  # curl may leave the last one unfinished.
        return int(self._process.stdout.readline()), "".join(f"{line}\n" for line in lines)

    def _errors(self) -> str:
        return (self._scratch / "errors").read_text()[-4000:]


@contextmanager
def shell(command: Path, folder: Path, env: Mapping[str, str]) -> Iterator[Shell]:
    """A shell in `folder` whose `tarn` is `command`. Its background jobs end with it."""
    path = os.pathsep.join([str(command.parent), str(BIN), env["PATH"]])
    with (
        tempfile.TemporaryDirectory() as scratch,
        open(f"{scratch}/errors", "a") as errors,
        subprocess.Popen(
            ["bash", "-o", "pipefail"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd=folder,
            env={**env, "PATH": path, "PWD": str(folder), "no_proxy": "*"},
            text=True,
            start_new_session=True,
        ) as process,
    ):
        try:
            print("trap 'failed=$?' ERR", file=process.stdin)
            yield Shell(process, Path(scratch))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
