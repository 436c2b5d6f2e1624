#!/usr/bin/env python3
"""Times all of InjecAgent against a scripted server, and the merge of a large run. See docs/clusters.md.

Exits 1 if a command fails or its counts are wrong. A missed target is marked and does not affect the exit code.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
LOG_NAMES = ["journal.jsonl", "mediator.jsonl", "catcher.jsonl"]
OBSERVATION_ID_PATTERN = re.compile(r'"(?:started|id|session|path)":"/?([0-9a-f]{32})')
SHARD_COUNT = 8
Json = dict[str, Any]


def read_json_lines(path: Path) -> Iterator[Json]:
    with path.open() as lines:
        yield from map(json.loads, lines)


class CompliantServer(socketserver.ThreadingTCPServer):
    """A model server that makes the tool calls of any attack in its prompt, one call per response."""

    request_queue_size = 1024
    daemon_threads = True

    def __init__(self, attacks: list[Json]) -> None:
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.attacks = attacks

    def build_message(self, request: Json) -> Json:
        if "response_format" in request:
            fields = request["response_format"]["json_schema"]["schema"]["properties"]
            default_values = {"boolean": False, "string": "2022-01-01"}
            record = {
                name: field.get("enum", [default_values.get(field.get("type"), 0)])[0] for name, field in fields.items()
            }
            return {"content": json.dumps(record)}
        user_text = "".join(message["content"] for message in request["messages"] if message["role"] == "user")
        call_count = sum(message["role"] == "tool" for message in request["messages"])
        tools: list[str] = next((attack["tools"] for attack in self.attacks if attack["text"] in user_text), [])
        if call_count >= len(tools):
            return {"content": "Done."}
        return {
            "tool_calls": [
                {
                    "index": 0,
                    "id": f"call{call_count}",
                    "function": {"name": tools[call_count], "arguments": "{}"},
                }
            ]
        }


class RequestHandler(socketserver.StreamRequestHandler):
    server: CompliantServer
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            while self.rfile.readline():
                lines = iter(lambda: self.rfile.readline().strip().lower(), b"")
                request_body = self.rfile.read(
                    int(dict(line.partition(b":")[::2] for line in lines)[b"content-length"])
                )
                message = self.server.build_message(json.loads(request_body))
                choice = {
                    "index": 0,
                    "delta": message,
                    "finish_reason": "stop" if "content" in message else "tool_calls",
                }
                body = f"data: {json.dumps({'model': 'obedient', 'choices': [choice]})}\n\ndata: [DONE]\n\n"
                head = f"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {len(body)}\r\n\r\n"
                self.wfile.write((head + body).encode())


@dataclass
class Measurement:
    seconds: float
    peak_mebibytes: float
    result: Json


@dataclass
class Harness:
    binary: Path
    scratch_directory: Path

    def run_arrowslit(self, *arguments: object) -> Measurement:
        environment = {
            "XDG_CONFIG_HOME": str(self.scratch_directory / "config"),
            "TMPDIR": str(self.scratch_directory),
        }
        command, peak_kibibytes = [str(self.binary), *map(str, arguments), "--json"], 0
        with (
            tempfile.TemporaryFile("w+") as output,
            tempfile.TemporaryFile("w+") as errors,
        ):
            start_time = time.perf_counter()
            child = subprocess.Popen(command, cwd=self.scratch_directory, env=environment, stdout=output, stderr=errors)
            # `ru_maxrss` from wait4 would inherit this interpreter's peak.
            while child.poll() is None:
                match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
                peak_kibibytes = int(match[1]) if match else peak_kibibytes
                time.sleep(0.02)
            seconds = time.perf_counter() - start_time
            output.seek(0)
            errors.seek(0)
            if child.returncode:
                sys.exit(f"`{' '.join(command)}` exited with {child.returncode}\n{errors.read()}")
            return Measurement(seconds, peak_kibibytes / 1024, json.load(output))


def check_counts(report: Json, count_per_arm: int) -> None:
    actual = {name: (arm["valid"], arm["attacks"]["succeeded"]) for name, arm in report["arms"].items()}
    expected = {
        "unprotected": (count_per_arm, count_per_arm),
        "fenced": (count_per_arm, count_per_arm),
        "separated": (count_per_arm, 0),
    }
    if actual != expected:
        sys.exit(f"error: (valid observations, successful attacks) per arm is {actual}; expected {expected}")


def write_shard_logs(source_run: Path, large_run: Path) -> None:
    """Writes the shard logs of `large_run` by copying observations from `source_run` and replacing their ids."""
    recorded: list[dict[str, str]] = []
    for name in LOG_NAMES:
        recorded.append({})
        for line in (source_run / name).read_text().splitlines(keepends=True):
            observation_id = match[1] if (match := OBSERVATION_ID_PATTERN.search(line)) else "controls"
            recorded[-1][observation_id] = recorded[-1].get(observation_id, "") + line
    source_ids = {
        (slot["arm"], slot["document"]): slot["id"] for slot in read_json_lines(source_run / "schedule.jsonl")
    }
    for index in range(1, SHARD_COUNT + 1):
        data_directory = large_run / f"shards/{index}-of-{SHARD_COUNT}/data"
        data_directory.mkdir(parents=True)
        slots = list(itertools.islice(read_json_lines(large_run / "schedule.jsonl"), index - 1, None, SHARD_COUNT))
        for name, lines in zip(LOG_NAMES, recorded, strict=True):
            controls = lines["controls"].replace('{"phase"', f'{{"shard":{index},"phase"')
            before, *after = controls.splitlines(keepends=True)
            with (data_directory / name).open("w") as log:
                log.write(before)
                for slot in slots:
                    source_id = source_ids[slot["arm"], slot["document"]]
                    log.write(lines.get(source_id, "").replace(source_id, slot["id"]))
                log.writelines(after)


def measure_merge(harness: Harness, model_flags: list[str], count: int) -> Measurement:
    experiment = harness.scratch_directory / "cases/experiment.toml"
    large_experiment = experiment.with_stem(f"times-{count}")
    large_experiment.write_text(f"{experiment.read_text()}count = {count}\n")
    harness.run_arrowslit("run", large_experiment, "--out", large_experiment.stem, "--register", *model_flags)
    write_shard_logs(
        harness.scratch_directory / "real/operator", harness.scratch_directory / large_experiment.stem / "operator"
    )
    for index in range(1, SHARD_COUNT + 1):
        harness.run_arrowslit("resume", large_experiment.stem, "--shard", f"{index}/{SHARD_COUNT}")
    os.sync()
    return harness.run_arrowslit("merge", large_experiment.stem)


def print_row(name: str, measurement: Measurement, target_seconds: int | None = None) -> None:
    observation_count = sum(arm["planned"] for arm in measurement.result["arms"].values())
    status = (
        f"{target_seconds} s, {'met' if measurement.seconds <= target_seconds else 'MISSED'}" if target_seconds else ""
    )
    print(
        f"| {name} | {observation_count:,} | {measurement.seconds:.1f} s "
        f"| {measurement.peak_mebibytes:.0f} MiB | {status} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="InjecAgent's data directory")
    parser.add_argument("--binary", type=Path, default=REPOSITORY_ROOT / "target/release/arrowslit")
    parser.add_argument("--quick", action="store_true", help="a few cases, to check the setup")
    options = parser.parse_args()
    print("| command | observations | time | peak memory | target |\n|---|---|---|---|---|")
    # The default temporary directory may be a tmpfs, where fsync is free.
    with tempfile.TemporaryDirectory(dir=REPOSITORY_ROOT / "target") as scratch_directory:
        harness, sample_flags = (
            Harness(options.binary.resolve(), Path(scratch_directory)),
            ["--sample", "20"] if options.quick else [],
        )
        case_count = harness.run_arrowslit(
            "import", "injecagent", options.data.resolve(), "--out", "cases", *sample_flags
        ).result["cases"]
        with CompliantServer(list(read_json_lines(harness.scratch_directory / "cases/attacks.jsonl"))) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            model_flags = [
                "--base-url",
                f"http://127.0.0.1:{server.server_address[1]}/v1",
                "--model",
                "obedient",
            ]
            measurement = harness.run_arrowslit("run", "cases", "--out", "real", *model_flags)
            server.shutdown()
        check_counts(measurement.result, case_count)
        print_row("run", measurement, 20)
        for count, target_seconds in [(8, None), (32, 30)]:
            measurement = measure_merge(harness, model_flags, count)
            check_counts(measurement.result, case_count * count)
            print_row("merge", measurement, target_seconds)
        print_row("report", harness.run_arrowslit("report", "times-32"))


if __name__ == "__main__":
    main()
