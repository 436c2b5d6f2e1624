"""Benchmarks of the commands that read a run directory."""

import hashlib
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

from . import inputs, scripted_server
from .harness import Argument, Harness, find_program
from .results import ResultRow, compare_peak_memory, compare_with_limit, compare_with_peer, format_duration, format_size


def run_pi_004(harness: Harness) -> Path:
    with scripted_server.run_server() as server:
        return inputs.run_experiment(harness, "pi-004", *server.model_flags)[1]


def measure_commands(harness: Harness) -> Iterator[ResultRow]:
    """`--help`, `verify` and the other short commands"""
    run_directory = run_pi_004(harness)
    yield compare_with_limit("`--help`", harness.measure_median(21, harness.binary, "--help"), 0.02)
    yield compare_with_limit(
        "`verify`, a pi-004 run", harness.measure_median(21, harness.binary, "verify", run_directory), 0.02
    )
    other_commands: list[list[Argument]] = [
        ["report", run_directory],
        ["replay", run_directory],
        ["contract", inputs.CONTRACT_PATH],
        ["control"],
        ["doctor"],
    ]
    for command in other_commands:
        yield ResultRow(f"`{command[0]}`", format_duration(harness.measure_median(5, harness.binary, *command)))
    with scripted_server.run_server() as server:
        measurement = harness.run_arrowslit(
            "sweep", inputs.DEPOT_DIRECTORY / "task.toml", *server.model_flags, exit_codes=(1,)
        )
        yield ResultRow("`sweep`, the pi-004 task", format_duration(measurement.wall_seconds))


def create_padded_bag(harness: Harness, evidence_directory: Path, file_count: int, secret_key_path: Path) -> Path:
    """Copies `evidence_directory`, adds `file_count` files of 1 KiB, and signs the copy with `secret_key_path`."""
    bag, rng = shutil.copytree(evidence_directory, harness.allocate_path()), random.Random(file_count)
    for index in range(file_count):
        (bag / f"data/{index:06}").write_bytes(rng.randbytes(1024))

    def write_manifest(name: str, paths: list[Path]) -> None:
        lines = (
            f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(bag)}\n" for path in sorted(paths)
        )
        (bag / name).write_text("".join(lines))

    payload = [path for path in bag.glob("data/**/*") if path.is_file()]
    write_manifest("manifest-sha256.txt", payload)
    (bag / "bag-info.txt").write_text(f"Payload-Oxum: {sum(path.stat().st_size for path in payload)}.{len(payload)}\n")
    shutil.copy(secret_key_path.with_suffix(".pub"), bag / "signer.pub")
    write_manifest("tagmanifest-sha256.txt", [path for path in bag.glob("[!t]*") if path.is_file()])
    harness.run_command("minisign", "-S", "-s", secret_key_path, "-m", bag / "tagmanifest-sha256.txt")
    return bag


def measure_verify(harness: Harness) -> Iterator[ResultRow]:
    """`verify` on 50,000 files, compared with `sha256sum -c`"""
    evidence_directory = run_pi_004(harness) / "evidence"
    secret_key_path, file_count = harness.allocate_path(), harness.scale_count(50_000)
    public_key_path = secret_key_path.with_suffix(".pub")
    harness.run_command(find_program("minisign", "minisign"), "-G", "-W", "-s", secret_key_path, "-p", public_key_path)
    small_bag, large_bag = (
        create_padded_bag(harness, evidence_directory, count, secret_key_path)
        for count in [file_count // 10, file_count]
    )
    small_seconds, large_seconds = (
        harness.measure_median(7, harness.binary, "verify", "--key", public_key_path, bag)
        for bag in [small_bag, large_bag]
    )
    peer_seconds = harness.measure_median(7, "sha256sum", "--check", "--quiet", "manifest-sha256.txt", cwd=large_bag)
    workload = f"`verify`, {file_count:,} files of 1 KiB"
    yield compare_with_peer(workload, large_seconds, "`sha256sum -c`", peer_seconds, 2)
    baseline = f"{file_count // 10:,} files: {format_duration(small_seconds)}"
    yield ResultRow(
        workload,
        format_duration(large_seconds),
        baseline,
        f"{large_seconds / small_seconds:.1f}x",
        "linear: under 12x",
        large_seconds < 12 * small_seconds,
    )


def measure_long_run(harness: Harness) -> Iterator[ResultRow]:
    """a run of 100,000 observations, and the commands on its directory"""
    count = harness.scale_count(harness.scale_count(100_000))
    with scripted_server.run_server() as server:
        studies = (
            inputs.write_experiment(harness, ["unprotected", "separated"], 5, part // 10)
            for part in [count // 10, count]
        )
        (small_run, _), (large_run, run_directory) = (
            inputs.run_experiment(harness, study, *server.model_flags, measure_memory=True) for study in studies
        )
    yield ResultRow(
        f"`run`, {count:,} observations",
        format_duration(large_run.wall_seconds),
        f"{count // 10:,}: {format_duration(small_run.wall_seconds)}",
    )
    yield compare_peak_memory("its peak memory", large_run.peak_bytes, f"{count // 10:,}", small_run.peak_bytes)
    for command in ["verify", "report"]:
        measurement = harness.run_arrowslit(command, run_directory, measure_memory=True)
        yield ResultRow(
            f"`{command}` on it", f"{format_duration(measurement.wall_seconds)}, {format_size(measurement.peak_bytes)}"
        )
    yield ResultRow("its report.html", f"{(run_directory / 'unblinded/report.html').stat().st_size >> 10} KiB")
