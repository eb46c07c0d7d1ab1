import fcntl
import os
import pty
import re
import struct
import termios
from dataclasses import dataclass

import pytest

PLANES = """\
tailnum,year,model,seats
N1,1999,737-824,149
N2,2004,A320-214,182
N3,NA,737-824,149
N4,1975,DC-9-51,139
"""


@pytest.fixture
def planes(tarn):
    """The name of a small keyed table, whose source is planes.csv."""
    (tarn.folder / "planes.csv").write_text(PLANES)
    tarn("import", "planes", "planes.csv", "--key", "tailnum")
    return "planes"


@pytest.fixture
def big(tarn):
    """The name of a table of 200,000 rows, far more than a pipe holds."""
    rows = "".join(f"{i},row number {i}\n" for i in range(200_000))
    tarn("import", "big", "-", "--key", "id", stdin="id,text\n" + rows)
    return "big"


@dataclass
class Screen:
    status: int
    raw: str

    @property
    def lines(self):
        """What stays in view: no colours, and no status lines that were erased."""
        plain = re.sub(r"\x1b\[\d+m", "", self.raw)
        return [line.split("\r\x1b[K")[-1] for line in plain.split("\r\n")[:-1]]


@pytest.fixture
def terminal(tarn):
    """Runs the command on a pseudo-terminal. `meanwhile` gets a function that awaits some text."""

    def run(*arguments, width=80, typed="", stdin=None, meanwhile=None):
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, width, 0, 0))
        tarn.env["TERM"] = "xterm"
        process = tarn.start(*arguments, stdin=stdin or theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = bytearray()

        def read_until(text):
            while text is None or text.encode() not in shown:
                shown.extend(os.read(ours, 65536))

        if meanwhile:
            meanwhile(process, read_until)
        with pytest.raises(OSError):  # How Linux says that the other side has closed.
            read_until(None)
        os.close(ours)
        return Screen(process.wait(), shown.decode())

    return run
