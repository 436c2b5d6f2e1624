"""Benchmarks of process overhead, with a scripted server instead of a model."""

import contextlib
import json
import os
import socket
import statistics
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from . import inputs, peers, scripted_server
from .harness import Harness, Measurement, check_condition, find_program
from .results import ResultRow, compare_with_peer

EpisodeRunner = Callable[[scripted_server.Server, int], Measurement]


def build_episode_runners(harness: Harness) -> list[EpisodeRunner]:
    """Returns runners for arrowslit and Inspect. A separated observation is an episode plus a worker's model call."""
    python, script = peers.install_python_packages(), Path(__file__).with_name("inspect_episodes.py")
    return [
        lambda server, count: inputs.run_experiment(
            harness, inputs.write_experiment(harness, ["separated"], 1, count), *server.model_flags
        )[0],
        lambda server, count: harness.run_command(
            python, "-P", script, server.url, count, inputs.DEPOT_DIRECTORY / "clean.txt"
        ),
    ]


def measure_observation(harness: Harness) -> Iterator[ResultRow]:
    """CPU time per observation, and latency to the first request, compared with Inspect"""
    count, cpu_per_episode, startup_medians = harness.scale_count(500), [], []
    for run_episodes in build_episode_runners(harness):
        startup_samples, baseline_cpu_samples = [], []
        for _ in range(3):
            with scripted_server.run_server() as server:
                measurement = run_episodes(server, 1)
                assert server.first_request
                startup_samples.append(server.first_request[0] - measurement.start_time)
                baseline_cpu_samples.append(measurement.cpu_seconds)
        with scripted_server.run_server() as server:
            cpu_per_episode.append(
                (run_episodes(server, 1 + count).cpu_seconds - statistics.median(baseline_cpu_samples)) / count
            )
        startup_medians.append(statistics.median(startup_samples))
    yield compare_with_peer(
        "CPU for one observation, all processes", cpu_per_episode[0], "Inspect", cpu_per_episode[1], 5
    )
    yield compare_with_peer(
        "start to the first observation's request", startup_medians[0], "Inspect", startup_medians[1], 50
    )


def send_frame(connection: socket.socket, message: object, *descriptors: int) -> None:
    frame = json.dumps(message).encode()
    socket.send_fds(connection, [b"\0" + struct.pack("<I", len(frame)) + frame], descriptors)


@contextlib.contextmanager
def run_fork_server(harness: Harness) -> Iterator[socket.socket]:
    parent_socket, child_socket = socket.socketpair()
    with parent_socket, child_socket:
        file_actions = [(os.POSIX_SPAWN_DUP2, child_socket.fileno(), 0)]
        pid = os.posix_spawn(harness.binary, ["arrowslit:template".ljust(80)], {}, file_actions=file_actions)
        yield parent_socket
    os.waitpid(pid, 0)


def run_confined_worker(fork_server: socket.socket) -> None:
    """Acts as the supervisor of one worker, which is forked, confines itself, parses a document and is reaped."""
    parent_socket, child_socket = socket.socketpair()
    with parent_socket, child_socket, (inputs.DEPOT_DIRECTORY / "clean.txt").open("rb", buffering=0) as document:
        send_frame(fork_server, "arrowslit:worker", child_socket.fileno())
        pid = json.loads(fork_server.recv(1 << 10)[4:])["Ok"]
        # Without a contract the worker does not use its gateway connection, so any descriptor can be passed for it.
        job = {"format": {"File": {"extension": "txt"}}, "contract": None}
        send_frame(parent_socket, job, document.fileno(), document.fileno())
        check_condition(
            os.waitpid(pid, 0)[1] == 0 and b"318 shipments" in parent_socket.recv(1 << 16),
            "the worker failed or did not return the text of clean.txt",
        )


def measure_worker(harness: Harness) -> Iterator[ResultRow]:
    """one confined worker from fork to exit, compared with `true` under bubblewrap"""
    command = [find_program("bwrap", "bubblewrap"), "--unshare-all", "--die-with-parent", "--new-session"]
    command += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "/bin/true"]

    def run_bubblewrap() -> None:
        check_condition(
            os.waitpid(os.posix_spawn(command[0], command, {}), 0)[1] == 0, "bwrap exited with a nonzero status"
        )

    def measure_median(operation: Callable[[], None]) -> float:
        durations = []
        for _ in range(harness.scale_count(300)):
            start_time = time.perf_counter()
            operation()
            durations.append(time.perf_counter() - start_time)
        return statistics.median(durations)

    def run_first_worker() -> None:
        with run_fork_server(harness) as fork_server:
            run_confined_worker(fork_server)

    with run_fork_server(harness) as fork_server:
        seconds, peer_seconds = measure_median(lambda: run_confined_worker(fork_server)), measure_median(run_bubblewrap)
    yield compare_with_peer("one confined worker", seconds, "bubblewrap", peer_seconds, 5)
    yield compare_with_peer(
        "the first worker of a command, which also starts the template",
        measure_median(run_first_worker),
        "bubblewrap",
        peer_seconds,
        None,
    )


def measure_jobs(harness: Harness) -> Iterator[ResultRow]:
    """`--jobs 64` against a server with a response latency of one second"""

    def run_extract(count: int, *model_flags: str) -> Measurement:
        return harness.run_arrowslit(
            "extract", "--json", "--contract", inputs.CONTRACT_PATH, inputs.write_reports(harness, count), *model_flags
        )

    def run_study(count: int, *model_flags: str) -> Measurement:
        experiment = inputs.write_experiment(harness, ["separated"], 1, count)
        return inputs.run_experiment(harness, experiment, *model_flags)[0]

    with scripted_server.run_server(delay_seconds=0.1 if harness.quick else 1) as server:
        for name, run_workload, serial_count, round_count in [("extract", run_extract, 2, 5), ("run", run_study, 1, 3)]:
            serial_rate = serial_count / run_workload(serial_count, "--jobs", "1", *server.model_flags).wall_seconds
            parallel_rate = (
                64 * round_count / run_workload(64 * round_count, "--jobs", "64", *server.model_flags).wall_seconds
            )
            rates = (
                f"{parallel_rate:.1f} a second",
                f"`--jobs 1`: {serial_rate:.2f} a second",
                f"{parallel_rate / serial_rate:.1f}x",
            )
            yield ResultRow(
                f"`{name} --jobs 64`, slow server", *rates, "90% of 64x", parallel_rate / serial_rate >= 0.9 * 64
            )
