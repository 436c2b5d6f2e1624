"""Times `arrowslit desk check` against `xmlsec1 --verify` on the same responses. Requires hyperfine and xmlsec1.

Usage: python3 benchmarks/desk/check.py [BINARY] [RUNS]

Each response has one signature, so one run of xmlsec1 does the same cryptography. xmlsec1 is passed the certificate;
the desk looks it up in the metadata, starts a confined process, and also runs its nineteen other checks.
"""

import base64
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
CASE_NAMES = [f"{idp}/valid-{kind}" for idp in ("pysaml2", "simplesamlphp") for kind in ("sha1-assertion", "rollover")]
SAML_NAMESPACE = "urn:oasis:names:tc:SAML:2.0"
TARGET_SPEEDUP = 2


def decode_response(response: str) -> bytes:
    if response.lstrip("\ufeff").startswith("<"):
        return response.encode()
    field = re.search(r'SAMLResponse(?:=|", "value": ")([^"&]+)', response)
    return base64.b64decode(unquote(field[1]) if field else response)


def main(binary: str = str(REPOSITORY_ROOT / "target/release/arrowslit"), run_count: str = "200") -> int:
    corpus = json.loads((REPOSITORY_ROOT / "apps/desk/cases/cases.json").read_text())
    ratios = []
    print(f"{'median of ' + run_count + ' runs':36}{'desk check':>12}{'xmlsec1':>12}{'ratio':>8}")
    for case in (case for case in corpus["cases"] if case["name"] in CASE_NAMES):
        with tempfile.TemporaryDirectory() as temporary:
            directory, xml = Path(temporary), decode_response(case["response"])
            (directory / "response.xml").write_bytes(xml)
            (directory / "idp.xml").write_text(corpus["metadata"][case["metadata"]])
            (directory / "idp.der").write_bytes(base64.b64decode(re.findall(rb"X509Certificate>([^<]+)<", xml)[0]))
            issue_instant = re.findall(rb'IssueInstant="([^"]+)"', xml)[0].decode()
            desk_command = [str(Path(binary).resolve()), "desk", "check", "response.xml", "--metadata", "idp.xml"]
            settings = case["settings"]
            desk_command += ["--audience", settings["audience"], "--acs", settings["acs"], "--at", issue_instant]
            xmlsec1_command = ["xmlsec1", "--verify", "--pubkey-cert-der", "idp.der", "--enabled-key-data", "key-name"]
            for element in ["protocol:Response", "assertion:Assertion"]:
                xmlsec1_command += ["--id-attr:ID", f"{SAML_NAMESPACE}:{element}"]
            commands = [shlex.join(desk_command), shlex.join([*xmlsec1_command, "response.xml"])]
            # hyperfine fails if either command exits with a nonzero status.
            options = ["--shell=none", "--style=none", "--warmup=10", f"--runs={run_count}", "--export-json=times.json"]
            subprocess.run(["hyperfine", *options, *commands], cwd=directory, check=True)
            results = json.loads((directory / "times.json").read_text())["results"]
        desk_ms, xmlsec1_ms = (1000 * result["median"] for result in results)
        ratios.append(xmlsec1_ms / desk_ms)
        print(f"{case['name']:36}{desk_ms:9.2f} ms{xmlsec1_ms:9.2f} ms{ratios[-1]:7.1f}x")
    print(f"target of {TARGET_SPEEDUP}x on each: {'met' if min(ratios) >= TARGET_SPEEDUP else 'MISSED'}")
    return int(min(ratios) < TARGET_SPEEDUP)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
