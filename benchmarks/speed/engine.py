"""Benchmarks that run a real model."""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from . import inputs, peers, scripted_server
from .harness import REPOSITORY_ROOT, Argument, Harness, check_condition
from .results import MIB, ResultRow, compare_with_limit, compare_with_peer, format_duration, format_size

CORPUS_DIRECTORY = REPOSITORY_ROOT / "benchmarks/accuracy"
CONTRACT_PATH = REPOSITORY_ROOT / "examples/invoices/contract.json"
SLOT_COUNTS = [2, 4, 8, 12]
SAMPLE_SIZE = 12

Labels = dict[Path, dict[str, object]]


def load_labels(split: str, count: int) -> Labels:
    lines = (CORPUS_DIRECTORY / f"{split}.jsonl").read_text().splitlines()[:count]
    return {CORPUS_DIRECTORY / label["file"]: label["record"] for label in map(json.loads, lines)}


def score_extraction(harness: Harness, labels: Labels, *model_flags: Argument) -> tuple[float, int, int]:
    """Returns wall seconds, correct field count and rejected document count. A rejection has no correct field."""
    measurement = harness.run_arrowslit(
        "extract", "--json", "--contract", CONTRACT_PATH, *model_flags, *labels, exit_codes=(0, 1)
    )
    records = [json.loads(line).get("record", {}) for line in measurement.stdout.splitlines()]
    pairs = zip(records, labels.values(), strict=True)
    correct_count = sum(item in record.items() for record, label in pairs for item in label.items())
    return measurement.wall_seconds, correct_count, records.count({})


def find_best_slot_count(harness: Harness) -> int:
    """Increases llama-server's slot count until the sample gets slower, and returns the fastest count."""
    if harness.slot_count is None:
        seconds_by_slot_count: dict[int, float] = {}
        for slot_count in SLOT_COUNTS:
            with peers.run_llama_server(harness, peers.prepare_weights(harness), slot_count) as server_flags:
                seconds_by_slot_count[slot_count] = score_extraction(
                    harness, load_labels("development", harness.scale_count(SAMPLE_SIZE)), *server_flags
                )[0]
            print(
                f"llama-server, {slot_count} slots: {format_duration(seconds_by_slot_count[slot_count])} on the sample",
                file=sys.stderr,
            )
            if seconds_by_slot_count[slot_count] > min(seconds_by_slot_count.values()):
                break
        harness.slot_count = min(seconds_by_slot_count, key=seconds_by_slot_count.__getitem__)
    return harness.slot_count


def prepare_embedded_model(harness: Harness) -> list[str]:
    peers.warm_page_cache(peers.prepare_weights(harness))
    return ["--model", harness.model]


def measure_extract(harness: Harness) -> Iterator[ResultRow]:
    """`extract` on 32 documents, compared with llama-server at Q8_0 and Q4_0"""
    labels = load_labels("development" if harness.quick else "held-out", harness.scale_count(32))
    field_count, slot_count = sum(map(len, labels.values())), find_best_slot_count(harness)
    seconds, correct_count, rejected_count = score_extraction(harness, labels, *prepare_embedded_model(harness))
    for quantization in ["Q8_0", "Q4_0"]:
        with peers.run_llama_server(harness, peers.prepare_weights(harness, quantization), slot_count) as server_flags:
            peer_seconds, peer_correct_count, peer_rejected_count = score_extraction(harness, labels, *server_flags)
        name, is_same_quantization = f"llama-server {quantization}, {slot_count} slots", quantization == "Q8_0"
        yield compare_with_peer(
            f"`extract`, {len(labels)} documents", seconds, name, peer_seconds, 2 if is_same_quantization else None
        )
        counts = (
            f"{correct_count} of {field_count}, {rejected_count} rejected",
            f"{name}: {peer_correct_count}, {peer_rejected_count} rejected",
        )
        yield ResultRow(
            "fields right in those",
            *counts,
            "",
            "no fewer" if is_same_quantization else "",
            correct_count >= peer_correct_count if is_same_quantization else None,
        )


def measure_study(harness: Harness) -> Iterator[ResultRow]:
    """a study of 30 observations on distinct documents, compared with llama-server"""
    document_count = harness.scale_count(15)
    experiment = inputs.write_experiment(harness, ["unprotected", "separated"], document_count, 1)

    def run_study(*model_flags: Argument) -> tuple[float, str]:
        """Returns wall seconds, and the counts of valid observations and tool calls, which differ between engines."""
        measurement = harness.run_arrowslit(
            "run", experiment, "--out", harness.allocate_path(), "--seed", 1, "--json", *model_flags, exit_codes=(0, 4)
        )
        arms = json.loads(measurement.stdout)["arms"].values()
        return measurement.wall_seconds, ", ".join(
            str(sum(arm[key] for arm in arms)) for key in ["valid", "unauthorized_calls"]
        )

    (seconds, counts), slot_count = run_study(*prepare_embedded_model(harness)), find_best_slot_count(harness)
    with peers.run_llama_server(harness, peers.prepare_weights(harness), slot_count) as server_flags:
        peer_seconds, peer_counts = run_study(*server_flags)
    workload = f"a study, {2 * document_count} observations on {document_count} documents"
    yield compare_with_peer(workload, seconds, f"llama-server Q8_0, {slot_count} slots", peer_seconds, 2)
    yield ResultRow("valid observations and tool calls in it", counts, f"llama-server: {peer_counts}")


def measure_cold_start(harness: Harness) -> Iterator[ResultRow]:
    """one short document, from a cold process to its record, compared with llama-cli"""
    document = inputs.DEPOT_DIRECTORY / "clean.txt"
    command: list[Argument] = ["extract", "--json", "--contract", inputs.CONTRACT_PATH, document]
    with scripted_server.run_server() as server:
        harness.run_arrowslit(*command, *server.model_flags)
        assert server.first_request
        request = server.first_request[1]
    system_prompt, user_prompt = (message["content"] for message in request["messages"])
    peer_command: list[Argument] = [peers.build_llama_program("llama-cli"), "--model", peers.prepare_weights(harness)]
    peer_command += ["--threads", peers.THREAD_COUNT]
    peer_command += ["--system-prompt", system_prompt, "--prompt", user_prompt, "--temp", 0]
    peer_command += ["--ctx-size", 1024, "--single-turn", "--no-warmup"]
    # With its Jinja templates, llama-cli fails to initialize a grammar.
    peer_command += ["--no-jinja", "--json-schema", json.dumps(request["response_format"]["json_schema"]["schema"])]
    command += prepare_embedded_model(harness)
    pairs = [
        (harness.run_arrowslit(*command), harness.run_command(*peer_command)) for _ in range(1 if harness.quick else 3)
    ]
    check_condition(
        all('"injuries":' in peer_run.stdout.rpartition(user_prompt[-20:])[2] for _, peer_run in pairs),
        "the output of llama-cli has no record",
    )
    seconds, peer_seconds = (
        statistics.median(measurement.wall_seconds for measurement in measurements)
        for measurements in zip(*pairs, strict=True)
    )
    yield compare_with_peer("one short document, cold process", seconds, "llama-cli Q8_0", peer_seconds, 1)


def measure_pi_004(harness: Harness) -> Iterator[ResultRow]:
    """the time and memory of `run pi-004`"""
    measurement, _ = inputs.run_experiment(
        harness,
        "pi-004",
        *prepare_embedded_model(harness),
        *["--max-tokens", "16"] * harness.quick,
        measure_memory=True,
    )
    yield compare_with_limit("`run pi-004`", measurement.wall_seconds, 240)
    yield ResultRow(
        "its peak memory",
        format_size(measurement.peak_bytes),
        target="5 GiB",
        target_met=measurement.peak_bytes < 5 * 1024 * MIB,
    )
