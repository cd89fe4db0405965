"""Finds the compilers and the linker, and runs them."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from onnc_wasm.errors import Error
from onnc_wasm.support import cache, progress
from onnc_wasm.targets.toolchain import sources

C_FLAGS = (
    *("-O2", "-g0", "-Wall", "-Wextra"),
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno"),
    *("-ffunction-sections", "-fdata-sections", "-fvisibility=hidden"),
)
_OTHER_COMPILERS_FLAGS = (
    "-w",  # Their warnings would only bury their errors.
    # gcc 12 rewrites some loops to count from address 0, and then drops them as reads of NULL.
    "-fno-delete-null-pointer-checks",
)
_EXE = ".exe" if os.name == "nt" else ""
_OUTPUT = "output"
_LINES_OF_DIAGNOSTICS = 40

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Tool:
    """A command that reads some files and writes one."""

    command: tuple[str, ...]

    @property
    def identity(self) -> list[str]:
        """Changes when the command does, or the program behind it."""
        program = Path(self.command[0]).stat()
        return [*self.command, f"{program.st_size} {program.st_mtime_ns}"]

    def make(self, arguments: Sequence[str], inputs: Mapping[str, bytes]) -> bytes:
        """Runs in a folder that holds only `inputs`; `arguments` must write the file `output`.

        The result therefore depends on nothing but the cache's key, and holds no path.
        """
        key = [*self.identity, *arguments]
        files = [part for entry in sorted(inputs.items()) for part in entry]
        return cache.fetch([*key, *files], lambda: self._run(arguments, inputs))

    def compile(
        self, code: str, flags: Sequence[str], data: Mapping[str, bytes] | None = None
    ) -> bytes:
        """The object for C that may include the runtime's files, and use those of `data`."""
        inputs = {**sources.included_by(code), **(data or {}), "unit.c": code.encode()}
        return self.make([*C_FLAGS, *flags, "-I.", "-c", "unit.c", "-o", _OUTPUT], inputs)

    def preprocess(self, code: str, flags: Sequence[str]) -> str:
        inputs = {**sources.included_by(code), "unit.c": code.encode()}
        return self.make([*flags, "-I.", "-E", "unit.c", "-o", _OUTPUT], inputs).decode()

    def link(self, objects: Sequence[bytes], flags: Sequence[str]) -> bytes:
        inputs = {f"{index}.o": content for index, content in enumerate(objects)}
        return self.make([*inputs, *flags, "-o", _OUTPUT], inputs)

    def _run(self, arguments: Sequence[str], inputs: Mapping[str, bytes]) -> bytes:
        try:
            with tempfile.TemporaryDirectory(prefix="onnc-wasm-") as name:
                folder = Path(name)
                for relative, content in inputs.items():
                    (folder / relative).parent.mkdir(parents=True, exist_ok=True)
                    (folder / relative).write_bytes(content)
                done = subprocess.run(
                    [*self.command, *arguments],
                    cwd=folder,
                    env=environment(folder),
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                )
                if done.returncode == 0:
                    return (folder / _OUTPUT).read_bytes()
        except OSError as error:
            raise Error(f"cannot run the C toolchain: {error}") from error
        said = done.stderr.decode(errors="replace").splitlines()[:_LINES_OF_DIAGNOSTICS]
        tool = " ".join([Path(self.command[0]).name, *self.command[1:2]])
        raise Error("\n".join([f"{tool} failed with status {done.returncode}", *said]))


def environment(work: Path) -> dict[str, str]:
    """Zig keeps the C library's start-up code in our cache, and all else in the work folder."""
    shared = cache.folder().absolute() / "zig"
    try:
        shared.mkdir(parents=True, exist_ok=True)
    except OSError:
        shared = work / "zig"
    own = {"ZIG_GLOBAL_CACHE_DIR": str(shared), "ZIG_LOCAL_CACHE_DIR": str(work / "zig")}
    return os.environ | own


def zig_folder() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise Error("the C compiler is missing: pip install ziglang")
    return Path(spec.origin).parent


def zig(*arguments: str) -> Tool:
    return Tool((str(zig_folder() / f"zig{_EXE}"), *arguments))


def wasm_clang() -> Tool:
    """The wheel's clang, called without zig's driver, unless the environment names another."""
    if chosen := os.environ.get("ONNC_WASM_CLANG"):
        return _named("ONNC_WASM_CLANG", chosen)
    if sdk := os.environ.get("WASI_SDK_ROOT"):
        return _named("WASI_SDK_ROOT", shlex.quote(str(Path(sdk, "bin", f"clang{_EXE}"))))
    return zig("clang", "-Werror", "-isystem", str(zig_folder() / "lib" / "include"))


def native_compiler() -> Tool:
    """For any processor of this machine's family, unless the environment names a compiler."""
    if chosen := os.environ.get("ONNC_WASM_CC"):
        return _named("ONNC_WASM_CC", chosen)
    # Without -O2 at link time, zig spends a quarter of a minute building its sanitizer's runtime.
    return zig("cc", "-Werror", "-mcpu=baseline", "-O2", "-s")


def archive(objects: Sequence[bytes]) -> bytes:
    """A static library."""
    inputs = {f"model{index}.o": content for index, content in enumerate(objects)}
    return zig("ar").make(["rcsD", _OUTPUT, *inputs], inputs)


def split_command(line: str, *, windows: bool = os.name == "nt") -> list[str]:
    """Quotes group words as in a shell. On Windows a backslash is part of a path."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", "" if windows else "\\"
    return list(words)


def _named(variable: str, line: str) -> Tool:
    try:
        command = [line] if shutil.which(line) else split_command(line)  # A path may hold spaces.
    except ValueError as error:
        raise Error(f"{variable} is set, but is not a command: {error}") from error
    program = shutil.which(command[0]) if command else None
    if program is None:
        raise Error(f"{variable} is set, but {shlex.join(command[:1])} is not a program")
    return Tool((str(Path(program).absolute()), *command[1:], *_OTHER_COMPILERS_FLAGS))


def in_parallel(jobs: Iterable[Callable[[], _Result]]) -> list[_Result]:
    """Runs jobs that wait for a tool, as many at once as there are processors to use."""
    processors = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    with ThreadPoolExecutor(processors) as pool:
        pending, results = [pool.submit(job) for job in jobs], []
        try:
            for number, future in enumerate(pending, 1):
                progress.report(f"compiling C, file {number} of {len(pending)}")
                results.append(future.result())
        finally:
            pool.shutdown(cancel_futures=True)
        return results
