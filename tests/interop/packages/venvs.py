"""Empty virtual environments."""

import subprocess

from dist import plain_python
from peers import ENV


def install(version, venv, *packages):
    """Makes `venv` for that version of Python, and gives the folder of the Python itself."""
    python = plain_python(version)
    env = {name: value for name, value in ENV.items() if name != "PYTHONPATH"}
    subprocess.run([python / "bin" / "python", "-m", "venv", venv], env=env, check=True)
    flags = ["--quiet", "--no-compile", "--disable-pip-version-check"]
    subprocess.run([venv / "bin" / "pip", "install", *flags, *packages], env=env, check=True)
    return python
