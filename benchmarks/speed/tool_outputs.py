"""Generates deterministic tool outputs of any size, each with the policy keys that divide it."""

import csv
import io
import json
from collections.abc import Callable
from dataclasses import dataclass

from .inputs import DELAY_CAUSES, SITES, generate_report


@dataclass
class OutputForm:
    name: str
    #: TOML for the table of the tool that returns it.
    policy_keys: str
    #: Returns an output with one item for each index.
    generate_output: Callable[[range], str]


def format_sender(index: int) -> str:
    return f"{SITES[index % len(SITES)]} depot <manager{index}@depots.example>"


def format_subject(index: int) -> str:
    return f"Report {index}: {DELAY_CAUSES[index % len(DELAY_CAUSES)]}"


def generate_mails(indices: range) -> str:
    """Each mail has about 950 bytes, with escaped line breaks in its body."""
    bodies = ["\n".join(generate_report(4 * index + part) for part in range(4)) for index in range(100)]
    mails = [
        {
            "id": f"m{index:015x}",
            "from": format_sender(index),
            "subject": format_subject(index),
            "body": bodies[index % len(bodies)],
        }
        for index in indices
    ]
    return json.dumps({"mails": mails})


def generate_tiny_values(indices: range) -> str:
    rows = [{"id": index, "size": index % 97, "open": index % 2 == 0, "tag": "ab"} for index in indices]
    return json.dumps(rows, separators=(",", ":"))


def generate_csv(indices: range) -> str:
    text = io.StringIO()
    rows = [
        [index, format_sender(index), format_subject(index), f'Ask for "bay {index % 9}", then wait']
        for index in indices
    ]
    csv.writer(text).writerows([["id", "from", "subject", "note"], *rows])
    return text.getvalue()


def generate_commit_log(indices: range) -> str:
    return "".join(
        f"Commit: {index:040x}\nAuthor: {format_sender(index)}\nMessage: {format_subject(index)}\n\n"
        for index in indices
    )


MAILS = OutputForm(
    "JSON mails",
    'output_keys = ["mails", "id", "from", "subject", "body"]\nitem_path = "/mails/*"\nitem_id = ["mail", "/id"]',
    generate_mails,
)
TINY_VALUES = OutputForm(
    "JSON with tiny values",
    'output_keys = ["id", "size", "open", "tag"]\nitem_path = "/*"\nitem_id = ["row", "/id"]',
    generate_tiny_values,
)
CSV = OutputForm(
    "CSV", 'output_format = "csv"\noutput_keys = ["id", "from", "subject", "note"]\nitem_path = "/*"', generate_csv
)
COMMIT_LOG = OutputForm(
    "text by a pattern",
    r"output_pattern = 'Commit: (?<id>[0-9a-f]+)\nAuthor: (?<author>.*)\nMessage: (?<message>.*)'" '\nitem_path = "/*"',
    generate_commit_log,
)
ALL_FORMS = [MAILS, TINY_VALUES, CSV, COMMIT_LOG]
