#!/usr/bin/env python3
"""Seeds fuzzers from the project's own files, and runs them sequentially."""

import argparse
import base64
import hashlib
import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

FUZZ_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY_ROOT = FUZZ_DIRECTORY.parent


def read_files(*patterns: str) -> Iterator[bytes]:
    for pattern in patterns:
        paths = sorted(REPOSITORY_ROOT.glob(pattern))
        if not paths:
            sys.exit(f"error: no seed matches {pattern}\nhelp: correct the pattern in .fuzz/run.py")
        yield from (path.read_bytes() for path in paths)


def generate_contract_seeds() -> Iterator[bytes]:
    for text in read_files("examples/*/contract.json", "experiments/series/*/*.json", "schemas/tests/writers/*.json"):
        schema = json.loads(text)
        # Each field's schema is also a contract, and its mutations are more likely to change a keyword.
        for subschema in [schema, *schema["properties"].values()]:
            yield json.dumps(subschema, separators=(",", ":")).encode()


def generate_saml_seeds() -> Iterator[bytes]:
    corpus = json.loads((REPOSITORY_ROOT / "apps/desk/cases/cases.json").read_bytes())
    for case in corpus["cases"]:
        yield case["response"].encode()
    value = base64.b64encode(corpus["cases"][0]["response"].encode())
    yield b'<html><form action="https://app.vendor.example/saml/acs"><input name="SAMLResponse" value="%s">' % value
    for metadata, case in zip(corpus["metadata"].values(), corpus["cases"], strict=False):
        yield "\f".join([case["response"], metadata, case["narrative"]]).encode()


# Each target's seed generator and maximum input length in bytes.
TARGETS: dict[str, tuple[Callable[[], Iterator[bytes]], int]] = {
    "contract": (generate_contract_seeds, 4096),
    "frame": (lambda: read_files(".fuzz/seeds/frame/*"), 1024),
    "stream": (lambda: read_files(".fuzz/seeds/stream/*"), 1024),
    "manifest": (lambda: read_files("snapshots/pi-004/data/evidence/*.*"), 1024),
    "saml": (generate_saml_seeds, 65536),
    "masking": (lambda: read_files(".fuzz/seeds/masking/*"), 1024),
    "handles": (lambda: read_files(".fuzz/seeds/handles/*"), 256),
}


def write_seed_corpus(target: str) -> None:
    corpus = FUZZ_DIRECTORY / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for content in TARGETS[target][0]():
        (corpus / hashlib.sha256(content).hexdigest()).write_bytes(content)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"any of {', '.join(TARGETS)}; default: all")
    parser.add_argument("--seconds", type=int, default=600, help="run time of each fuzzer")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no such fuzzer: {', '.join(sorted(unknown))}")
    # Fuzz with the same dependency versions as the product.
    shutil.copy(REPOSITORY_ROOT / "Cargo.lock", FUZZ_DIRECTORY)
    for target in arguments.targets or TARGETS:
        write_seed_corpus(target)
        # The parsers have no `unsafe`, so they need no sanitizer, and so no nightly compiler.
        command = ["cargo", "fuzz", "run", f"--fuzz-dir={FUZZ_DIRECTORY}", "--dev", "--sanitizer=none", target, "--"]
        command += [f"-dict={FUZZ_DIRECTORY}/dictionaries/{target}.dict", f"-max_len={TARGETS[target][1]}"]
        command += [f"-max_total_time={arguments.seconds}", "-timeout=60", "-print_final_stats=1"]
        if exit_code := subprocess.run(command, cwd=REPOSITORY_ROOT, check=False).returncode:
            return exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
