"""Builds and formats the rows of the results table."""

from dataclasses import dataclass

TABLE_HEADER = "| work | arrowslit | beside | ratio | target | |\n|---|---|---|---|---|---|"
MIB = 1 << 20


@dataclass
class ResultRow:
    workload: str
    measured: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""
    target_met: bool | None = None

    def __str__(self) -> str:
        status = {True: "met", False: "**missed**", None: ""}[self.target_met]
        return f"| {self.workload} | {self.measured} | {self.baseline} | {self.ratio} | {self.target} | {status} |"


def format_duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 1 else (seconds * 1000, "ms")
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def format_size(byte_count: float) -> str:
    return f"{byte_count / MIB:.0f} MiB" if byte_count < 1024 * MIB else f"{byte_count / MIB / 1024:.2f} GiB"


def compare_with_peer(
    workload: str, seconds: float, peer_name: str, peer_seconds: float, target_speedup: float | None
) -> ResultRow:
    """The target is met if `peer_seconds / seconds` is at least `target_speedup`."""
    speedup = peer_seconds / seconds
    row = ResultRow(
        workload, format_duration(seconds), f"{peer_name}: {format_duration(peer_seconds)}", f"{speedup:.1f}x"
    )
    if target_speedup is not None:
        row.target, row.target_met = f"{target_speedup:g}x", speedup >= target_speedup
    return row


def compare_with_limit(workload: str, seconds: float, limit_seconds: float) -> ResultRow:
    target = f"{limit_seconds:g} s" if limit_seconds >= 1 else f"{limit_seconds * 1000:g} ms"
    return ResultRow(workload, format_duration(seconds), target=target, target_met=seconds <= limit_seconds)


def compare_peak_memory(workload: str, large_bytes: float, small_label: str, small_bytes: float) -> ResultRow:
    """`small_bytes` is the peak on an input one tenth the size of the one that gave `large_bytes`."""
    baseline, ratio = f"{small_label}: {format_size(small_bytes)}", large_bytes / small_bytes
    return ResultRow(workload, format_size(large_bytes), baseline, f"{ratio:.2f}x", "under 1.5x", ratio < 1.5)
