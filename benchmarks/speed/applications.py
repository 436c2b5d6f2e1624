"""Benchmarks that are separate programs. Their output is printed verbatim."""

import os
import sys
from collections.abc import Iterator

from .harness import REPOSITORY_ROOT, Harness, check_condition, find_program


def format_program_output(title: str, output: str) -> Iterator[str]:
    yield f"\n{title}:\n\n```\n{output.rstrip()}\n```"


def measure_desk(harness: Harness) -> Iterator[str]:
    """`desk check`, compared with xmlsec1"""
    find_program("hyperfine", "hyperfine")
    find_program("xmlsec1", "xmlsec1")
    # Exit code 1 means either a failure or a missed target. Only the latter prints "target".
    measurement = harness.run_command(
        sys.executable,
        REPOSITORY_ROOT / "benchmarks/desk/check.py",
        harness.binary,
        harness.scale_count(200),
        exit_codes=(0, 1),
    )
    check_condition(
        "target" in measurement.stdout, "benchmarks/desk/check.py failed\nhelp: run it directly to see its error"
    )
    return format_program_output("`desk check`", measurement.stdout)


def measure_council(harness: Harness) -> Iterator[str]:
    """`council`, in round trips to a slow server"""
    return format_program_output(
        "`council`",
        harness.run_command(harness.find_example("council-latency"), harness.binary, harness.scale_count(500)).stdout,
    )


def measure_injecagent(harness: Harness) -> Iterator[str]:
    """all of InjecAgent, and `merge`, if INJECAGENT_DATA is set to that corpus's data directory"""
    data_directory = os.environ.get("INJECAGENT_DATA")
    if not data_directory:
        return iter(["\nInjecAgent and `merge` were not run: INJECAGENT_DATA is not set."])
    script, quick_flags = REPOSITORY_ROOT / "benchmarks/scale.py", ["--quick"] * harness.quick
    measurement = harness.run_command(
        sys.executable, script, os.path.abspath(data_directory), "--binary", harness.binary, *quick_flags
    )
    return format_program_output("InjecAgent and `merge`", measurement.stdout)
