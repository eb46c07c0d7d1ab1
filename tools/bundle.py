"""Makes programs and libraries self-contained, by giving them private copies of what they load.

A copy must not meet the libraries of its host, which may be a JVM with an older libstdc++ or a
Python with another Arrow. So its file gets a name of its own, and so does each of its symbols:
the dynamic linker would otherwise bind them to whatever the host loaded first.

A symbol that only one file knows is also hidden. The linker then does not search for it, and such
searches take most of a program's start.
"""

import hashlib
import os
import platform
import re
import shutil
import struct
import subprocess
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from peers import CACHE, ROOT

GLIBC = (2, 28)  # That of packaging/bundling.yml.
TRIPLE = f"{platform.machine()}-conda-linux-gnu"
ENVIRONMENT = (ROOT / ".env").resolve()
TOOLS = CACHE / "bundling"
SYSROOT = TOOLS / TRIPLE / "sysroot"
RELINKED = ROOT / "build" / "relinked"
COPIES = ROOT / "build" / "bundled"

# A process can have only one unwinder. This copy is used unless the host has loaded its own.
UNWINDER = "libgcc_s.so.1"

# OpenSSL, curl and others hold the environment's path, under which they look for their settings.
# On another machine anyone might own that path, so they get one that only root can make.
NEUTRAL_PREFIX = b"/opt/tarn"


def binutil(name: str, *arguments: str | Path) -> str:
    program = ENVIRONMENT / "bin" / f"{TRIPLE}-{name}"
    return subprocess.check_output([program, *arguments], text=True, env={"LC_ALL": "C"})


@dataclass(frozen=True)
class Binary:
    """What the dynamic linker sees of a file."""

    path: Path
    needed: tuple[str, ...]
    defined: frozenset[str]
    undefined: frozenset[str]
    glibc: tuple[int, ...]  # The newest version that it asks for.


@cache
def inspect(path: Path) -> Binary:
    headers = binutil("readelf", "--dynamic", "--version-info", "--wide", path)
    versions = re.findall(r"Name: GLIBC_(\d+)\.(\d+)\S*\s+Flags", headers)
    defined, undefined = set[str](), set[str]()
    for line in binutil("nm", "-DPp", "--without-symbol-versions", path).splitlines():
        name, kind = line.split()[:2]
        if kind != "A":  # The name of a version.
            (undefined if kind in "Uvw" else defined).add(name)
    return Binary(
        path,
        tuple(re.findall(r"\(NEEDED\).*\[(.+)\]", headers)),
        frozenset(defined),
        frozenset(undefined),
        max(((int(major), int(minor)) for major, minor in versions), default=()),
    )


def locate(name: str) -> Path | None:
    """A needed library, or None for a part of glibc."""
    for folder in (RELINKED, ENVIRONMENT / "lib"):
        if (folder / name).exists():
            return (folder / name).resolve()
    if not (SYSROOT / "lib64" / name).exists():
        raise SystemExit(f"{name} is needed, and is neither in .env/lib nor a part of glibc")
    return None


def libraries_of(roots: Iterable[Path]) -> dict[str, Binary]:
    """All that `roots` load, glibc aside, by the names that they ask for. Needs come first."""
    found: dict[str, Binary] = {}

    def visit(binary: Binary) -> None:
        if binary.glibc > GLIBC:
            raise SystemExit(f"{binary.path} needs glibc {binary.glibc}, newer than {GLIBC}")
        for name in binary.needed:
            if name not in found and (path := locate(name)):
                visit(inspect(path))
                found[name] = inspect(path)

    for root in roots:
        visit(inspect(root))
    return found


def hide_symbols(file: Path, names: frozenset[str]) -> None:
    """Gives dynamic functions and variables hidden visibility, which no tool does after linking."""
    sections = binutil("readelf", "--section-headers", "--wide", file)
    ((start, size),) = re.findall(r" \.dynsym +\w+ +\w+ (\w+) (\w+)", sections)
    (strings,) = re.findall(r" \.dynstr +\w+ +\w+ (\w+)", sections)
    content, symbol = bytearray(file.read_bytes()), struct.Struct("<IBBHQQ")  # Elf64_Sym
    variable, function, hidden = 1, 2, 2
    for at in range(int(start, 16), int(start, 16) + int(size, 16), symbol.size):
        name_at, info, _, section, *place = symbol.unpack_from(content, at)
        first = int(strings, 16) + name_at
        name = content[first : content.index(0, first)].decode()
        if section != 0 and info & 0xF in (variable, function) and name in names:
            symbol.pack_into(content, at, name_at, info, hidden, section, *place)
    file.write_bytes(content)


@dataclass(frozen=True)
class Rewrite:
    """How one file is changed."""

    source: Path
    rpath: str
    needed: tuple[tuple[str, str], ...]  # Old and new names.
    suffix: str
    symbols: tuple[str, ...]  # Those that get it.
    hidden: tuple[str, ...]

    def digest(self) -> str:
        """Covers what the file loads too, so two releases in one process share only equal files."""
        changes = repr((self.rpath, self.needed, self.suffix, self.symbols, self.hidden)).encode()
        content = Path(__file__).read_bytes() + changes + self.source.read_bytes()
        return hashlib.sha256(content).hexdigest()[:10]

    def apply(self, copy: Path, soname: str | None) -> None:
        prefix = os.fsencode(ENVIRONMENT)
        if len(prefix) < len(NEUTRAL_PREFIX):
            raise SystemExit(f"the path {ENVIRONMENT} is too short; move the checkout deeper")
        unfinished, names = (copy.with_name(f"{copy.name}.{end}") for end in ("new", "symbols"))
        neutral = NEUTRAL_PREFIX.ljust(len(prefix), b"/")
        unfinished.write_bytes(self.source.read_bytes().replace(prefix, neutral))
        unfinished.chmod(0o755)
        binutil("strip", "--strip-unneeded", unfinished)
        hide_symbols(unfinished, frozenset(self.hidden))
        names.write_text("".join(f"{name} {name}{self.suffix}\n" for name in self.symbols))
        words: list[str | Path] = [TOOLS / "bin" / "patchelf", "--rename-dynamic-symbols", names]
        words += ["--force-rpath", "--set-rpath", self.rpath]
        words += ["--set-soname", soname] if soname else []
        for old, new in self.needed:
            words += ["--replace-needed", old, new]
        subprocess.run([*words, unfinished], check=True)
        names.unlink()
        unfinished.rename(copy)


def bundle(roots: dict[str, Path], folder: Path, library_folder: str) -> list[Path]:
    """Puts each root under its relative name in `folder`, and what they load in `library_folder`.

    The roots keep their exports. Returns the files of the environment that were copied.
    """
    libraries = libraries_of(roots.values())
    private = set[str]().union(*(library.defined for library in libraries.values()))
    private -= libraries[UNWINDER].defined | inspect(SYSROOT / "lib64" / "libc.so.6").defined
    private -= inspect(SYSROOT / "lib64" / "libm.so.6").defined
    files = (*libraries.values(), *map(inspect, roots.values()))
    knowers = Counter(name for file in files for name in file.defined | file.undefined)
    # GNU's unique symbols are bound across a whole process, which may hold two different bundles.
    shared = sorted(name for name in private if knowers[name] > 1)
    contents = repr(([library.path.name for library in libraries.values()], shared))
    suffix = f".tarn{hashlib.sha256(contents.encode()).hexdigest()[:4]}"
    new_names: dict[str, str] = {}
    work: list[tuple[Rewrite, Path, str | None]] = []
    placed: dict[Path, Path] = {}

    def plan(binary: Binary, rpath: str) -> Rewrite:
        needed = tuple((name, new_names[name]) for name in binary.needed if name in new_names)
        symbols = tuple(sorted((binary.defined | binary.undefined) & private))
        hidden = tuple(name for name in symbols if knowers[name] == 1)
        return Rewrite(binary.path, rpath, needed, suffix, symbols, hidden)

    for name, library in libraries.items():
        rewrite = plan(library, "$ORIGIN")
        copy = COPIES / f"{name.partition('.so')[0]}-{rewrite.digest()}.so"
        if name != UNWINDER:
            new_names[name] = copy.name
        work.append((rewrite, copy, new_names.get(name)))
        placed[folder / library_folder / new_names.get(name, name)] = copy
    for name, root in roots.items():
        way = os.path.relpath(folder / library_folder, (folder / name).parent)
        rewrite = plan(inspect(root), f"$ORIGIN/{way}")
        copy = COPIES / f"{root.name}-{rewrite.digest()}"
        work.append((rewrite, copy, None))
        placed[folder / name] = copy

    COPIES.mkdir(exist_ok=True)
    missing = [job for job in work if not job[1].exists()]
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda job: job[0].apply(job[1], job[2]), missing))
    for target, copy in placed.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(copy, target)
    return [library.path for library in libraries.values() if ENVIRONMENT in library.path.parents]
