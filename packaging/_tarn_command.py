"""The wheel's `tarn` command. It stands outside the package, whose import would slow its start."""

import os
import sys


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "tarn", "_bin", "tarn")
    os.execv(program, [program, *sys.argv[1:]])
