"""Runs a command in a scratch directory, and measures the resource usage of its process tree."""

import contextlib
import itertools
import os
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
Argument = str | int | Path


class BenchmarkError(Exception):
    """A required program is missing, or a measured command failed or produced unexpected output."""


def check_condition(condition: object, message: str) -> None:
    if not condition:
        raise BenchmarkError(message)


def find_program(name: str, package: str) -> str:
    path = shutil.which(name)
    check_condition(path, f"{name} is not on PATH\nhelp: install {package}")
    return str(path)


@dataclass
class Measurement:
    #: The value of `time.perf_counter()` when the process was spawned.
    start_time: float
    wall_seconds: float
    #: User plus system time of the process and of every descendant that was waited for.
    cpu_seconds: float
    #: Peak resident set size of the process and its services, or 0 without `measure_memory`.
    peak_bytes: int
    stdout: str


@dataclass
class Harness:
    binary: Path
    scratch_directory: Path
    #: The embedded model's repository name on the hub.
    model: str
    #: Whether `scale_count` reduces input sizes.
    quick: bool
    #: llama-server's slot count, or None until the fastest count has been measured.
    slot_count: int | None
    id_counter: Iterator[int] = field(default_factory=itertools.count)

    def scale_count(self, count: int) -> int:
        return max(count // 10, 2) if self.quick else count

    def allocate_path(self) -> Path:
        """Returns an unused path in `scratch_directory`."""
        return self.scratch_directory / str(next(self.id_counter))

    def find_example(self, name: str) -> Path:
        program = self.binary.parent / "examples" / name
        check_condition(program.exists(), f"{program} is missing\nhelp: omit --binary, so that the examples are built")
        return program

    def build_environment(self) -> dict[str, str]:
        """Returns an environment without the user's signing key, models.toml and API key, and with no stored state."""
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("ARROWSLIT_") or "CACHE" in name
        }
        return inherited | {
            "XDG_CONFIG_HOME": str(self.scratch_directory / "config"),
            "XDG_DATA_HOME": str(self.scratch_directory / "data"),
            # Unique to each command, because `agent --each` skips the documents that its state directory lists.
            "XDG_STATE_HOME": str(self.allocate_path()),
        }

    def run_arrowslit(
        self, *arguments: Argument, measure_memory: bool = False, exit_codes: tuple[int, ...] = (0,)
    ) -> Measurement:
        return self.run_command(self.binary, *arguments, measure_memory=measure_memory, exit_codes=exit_codes)

    def run_command(
        self,
        *command: Argument,
        cwd: Path | None = None,
        measure_memory: bool = False,
        exit_codes: tuple[int, ...] = (0,),
    ) -> Measurement:
        """Raises `BenchmarkError` unless the exit code is in `exit_codes`."""
        argv, environment = [str(argument) for argument in command], self.build_environment()
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+", errors="replace") as stderr:
            start_time = time.perf_counter()
            child = subprocess.Popen(
                argv,
                cwd=cwd or self.scratch_directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
            with sample_memory(child.pid) if measure_memory else contextlib.nullcontext([0]) as samples:
                _, status, usage = os.wait4(child.pid, 0)
                wall_seconds = time.perf_counter() - start_time
            child.returncode = os.waitstatus_to_exitcode(status)
            stdout.seek(0)
            stderr.seek(0)
            check_condition(
                child.returncode in exit_codes,
                f"`{' '.join(argv[:8])}` exited with {child.returncode}; expected one of {list(exit_codes)}\n"
                + stderr.read()[-2000:],
            )
            return Measurement(start_time, wall_seconds, usage.ru_utime + usage.ru_stime, max(samples), stdout.read())

    def measure_median(self, run_count: int, *command: Argument, cwd: Path | None = None) -> float:
        """Returns the median wall time of `run_count` runs, in seconds."""
        return statistics.median(self.run_command(*command, cwd=cwd).wall_seconds for _ in range(run_count))


@contextlib.contextmanager
def sample_memory(pid: int) -> Iterator[list[int]]:
    """Samples resident bytes every 50 ms. `ru_maxrss` covers one process only, and inherits this interpreter's peak."""
    samples, stop_event = [0], threading.Event()

    def collect_samples() -> None:
        while not stop_event.wait(0.05):
            samples.append(read_resident_bytes(pid))

    thread = threading.Thread(target=collect_samples)
    thread.start()
    try:
        yield samples
    finally:
        stop_event.set()
        thread.join()


def read_resident_bytes(root_pid: int) -> int:
    """Sums `root_pid` and its multithreaded children. Workers and planners are excluded: each handles one document."""
    total_pages = 0
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            fields = Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()
            parent_pid, thread_count, page_count = int(fields[1]), int(fields[17]), int(fields[21])
            if int(pid) == root_pid or (parent_pid == root_pid and thread_count > 1):
                total_pages += page_count
    return total_pages * os.sysconf("SC_PAGE_SIZE")
