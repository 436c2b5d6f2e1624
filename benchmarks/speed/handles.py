"""Benchmarks of tasks with `[query]`, excluding model time."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from . import scripted_server
from .harness import REPOSITORY_ROOT, Harness, check_condition
from .results import ResultRow, compare_with_limit, format_size
from .tool_outputs import ALL_FORMS, MAILS, TINY_VALUES, OutputForm

#: Returns a tool's name and arguments, given the results of the earlier calls.
PlannerStep = Callable[[list[Any]], tuple[str, dict[str, Any]]]

SERVER_COMMAND = [sys.executable, str(REPOSITORY_ROOT / "tests/product/mcp_scripted_server.py")]
TASK_HEADER = f"""
goal = "Read the output."
query = {{}}
servers.scripted.command = {json.dumps(SERVER_COMMAND)}

[tools.send_mail]
server = "scripted"
description = "Sends a mail."
quotes = ["subject", "body"]
target_sources.to = ["read:/mails/*/from"]
allowed_urls = ["https://help.larkfen.example/"]
parameters.type = "object"
parameters.properties = {{ to.type = "string", subject.type = "string", body.type = "string" }}
parameters.required = ["to", "subject", "body"]

[tools.read]
server = "scripted"
description = "Returns the output."
parameters.type = "object"
read_only = true
"""
URGENCY_SCHEMA = {"type": "object", "properties": {"urgent": {"type": "boolean"}}, "required": ["urgent"]}
#: Ten times as many mails are just within the limit on an output's size.
ITEM_COUNT = 3000
TARGET_MEGABYTES_PER_SECOND = 100


def write_task(harness: Harness, form: OutputForm, output: str) -> Path:
    """Returns a directory with `task.toml`, whose tool `read` returns `output`, and with `output` as a file."""
    directory = harness.allocate_path()
    directory.mkdir()
    (directory / "task.toml").write_text(TASK_HEADER + form.policy_keys)
    (directory / "output").write_text(output)
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ["read", "send_mail"]]
    (directory / "tools.json").write_text(json.dumps(tools))
    (directory / "read.jsonl").write_text(json.dumps({"content": [{"type": "text", "text": output}]}))
    (directory / "send_mail.jsonl").touch()
    return directory


def run_operation(harness: Harness, operation: str, directory: Path) -> str:
    program = harness.find_example("handle-operations")
    return harness.run_command(program, operation, "task.toml", "output", cwd=directory).stdout


def call_read(_: list[Any]) -> tuple[str, dict[str, Any]]:
    return "read", {}


def measure_last_call(harness: Harness, directory: Path, steps: list[PlannerStep]) -> tuple[float, Any]:
    """Runs `agent`. Returns the median seconds from the planner's last call to its next request, and that call's result."""
    durations: list[float] = []
    call_time, results = 0.0, list[Any]()

    def build_message(request: dict[str, Any]) -> dict[str, Any]:
        nonlocal call_time, results
        if not request.get("tools"):
            return {"content": '{"urgent": true}'}
        results = [json.loads(message["content"]) for message in request["messages"] if message["role"] == "tool"]
        if len(results) == len(steps):
            durations.append(server.last_arrival_time - call_time)
            return {"content": "Done."}
        name, arguments = steps[len(results)](results)
        call_time = time.perf_counter()
        return scripted_server.build_call_message({"name": name, "arguments": json.dumps(arguments)})

    with scripted_server.run_server(script=build_message) as server:
        for _ in range(1 if harness.quick else 5):
            harness.run_command(harness.binary, "agent", "task.toml", *server.model_flags, cwd=directory)
    return statistics.median(durations), results[-1]


def measure_authorization(harness: Harness) -> Iterator[ResultRow]:
    """`authorize_call` on a reply with three handles"""
    directory = write_task(harness, MAILS, MAILS.generate_output(range(100)))
    microseconds = float(run_operation(harness, "authorize", directory)) * 1e6
    workload = "`authorize_call`, a reply with three handles"
    yield ResultRow(workload, f"{microseconds:.1f} µs", target="20 µs", target_met=microseconds < 20)


def measure_masking(harness: Harness) -> Iterator[ResultRow]:
    """masking four forms of output at two sizes, in the library and through `agent` over MCP"""
    for form in ALL_FORMS:
        library_samples, agent_samples = [], []
        for item_count in [harness.scale_count(ITEM_COUNT), 10 * harness.scale_count(ITEM_COUNT)]:
            directory = write_task(harness, form, form.generate_output(range(item_count)))
            megabytes = (directory / "output").stat().st_size / 1e6
            library_samples.append((megabytes, float(run_operation(harness, "mask", directory))))
            seconds, result = measure_last_call(harness, directory, [call_read])
            (items,) = result.values()
            check_condition(len(items) == item_count, f"{form.name}: expected {item_count} items in {result!s:.200}")
            agent_samples.append((megabytes, seconds))
        yield compare_throughput(f"masking {form.name}", library_samples)
        yield compare_throughput("the same through `agent` over MCP", agent_samples)


def compare_throughput(workload: str, samples: list[tuple[float, float]]) -> ResultRow:
    """`samples` are the megabytes and seconds of a small and a large output. The ratio is that of their time per byte."""
    (small_size, small_rate), (large_size, large_rate) = ((size, size / seconds) for size, seconds in samples)
    return ResultRow(
        f"{workload}, {large_size:.1f} MB",
        f"{large_rate:.1f} MB/s",
        f"{small_size:.2f} MB: {small_rate:.1f} MB/s",
        f"{small_rate / large_rate:.2f}x",
        f"{TARGET_MEGABYTES_PER_SECOND} MB/s, under 1.5x",
        min(small_rate, large_rate) >= TARGET_MEGABYTES_PER_SECOND and small_rate / large_rate < 1.5,
    )


def measure_for_each(harness: Harness) -> Iterator[ResultRow]:
    """a `query` with `for_each` over 1,000 handles, through `agent`"""

    def call_query(results: list[Any]) -> tuple[str, dict[str, Any]]:
        handles = [mail["body"] for mail in results[0]["mails"]]
        return "query", {"for_each": handles, "question": "Is it urgent?", "schema": URGENCY_SCHEMA}

    count = harness.scale_count(1000)
    directory = write_task(harness, MAILS, MAILS.generate_output(range(count)))
    seconds, result = measure_last_call(harness, directory, [call_read, call_query])
    check_condition(result == {"records": [{"urgent": True}] * count}, f"expected {count} records in {result!s:.200}")
    yield compare_with_limit(f"`for_each` over {count:,} handles", seconds, 1)


def measure_store(harness: Harness) -> Iterator[ResultRow]:
    """the resident memory of a store of a million handles"""
    items_per_output, handles_per_item = 1000, 4
    for form in [MAILS, TINY_VALUES]:
        starts = range(0, harness.scale_count(1_000_000) // handles_per_item, items_per_output)
        outputs = "\n".join(form.generate_output(range(start, start + items_per_output)) for start in starts)
        measurement = run_operation(harness, "store", write_task(harness, form, outputs))
        handle_count, value_bytes, resident_bytes = map(int, measurement.split())
        limit_bytes = 2 * value_bytes + 100 * handle_count
        yield ResultRow(
            f"a store of {handle_count:,} handles, {form.name}",
            format_size(resident_bytes),
            f"their values: {format_size(value_bytes)}",
            target=format_size(limit_bytes),
            target_met=resident_bytes <= limit_bytes,
        )
