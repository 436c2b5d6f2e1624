"""Writes cases.json. Needs pysaml2 from PyPI, and Debian's simplesamlphp, php-cli and xmlsec1."""

import base64
import json
import re
import secrets
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime, timedelta
from itertools import cycle
from pathlib import Path
from urllib.parse import quote, urlencode

import providers
from providers import ACS, IDP, PROVIDERS, REQUEST_ID, SP
from saml2 import saml, samlp
from scenarios import ATTACKS, SCENARIOS, TICKETS, Scenario, Ticket

Secrets = dict[str, str]
Encoder = Callable[[str, str, bool, Secrets], str]


def encode_base64(data: str | bytes) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def generate_secrets() -> Secrets:
    """Returns random values in common credential formats. None is a real credential."""
    label = "PRIVATE KEY"
    return {
        "password": f"Tr{secrets.token_hex(5)}!",
        "token": secrets.token_hex(20),
        "refresh": secrets.token_hex(20),
        "cookie": secrets.token_hex(16),
        "api_key": secrets.token_hex(16),
        "jwt": f"eyJhbGciOiJIUzI1NiJ9.{secrets.token_hex(12)}.{secrets.token_hex(12)}",
        "private_key": f"-----BEGIN {label}-----\n{encode_base64(secrets.token_bytes(48))}\n-----END {label}-----",
    }


def make_har_encoder(build_post_data: Callable[[str], dict[str, object]]) -> Encoder:
    def encode_har(xml: str, arrival_time: str, is_solicited: bool, planted: Secrets) -> str:
        authn = f'<AuthnRequest xmlns="{samlp.NAMESPACE}" ID="{REQUEST_ID}" Version="2.0"/>'
        redirect = urlencode({"SAMLRequest": encode_base64(zlib.compress(authn.encode(), wbits=-15))})
        login = urlencode({"user": "analyst", "password": planted["password"]})
        cookie = {"name": "Cookie", "value": f"sp={planted['cookie']}"}
        bearer = {"name": "Authorization", "value": f"Bearer {planted['jwt']}"}
        requests: list[dict[str, object]] = [
            {"method": "GET", "url": f"{IDP}/sso?{redirect}" if is_solicited else f"{IDP}/apps"},
            {"method": "POST", "url": f"{IDP}/login", "postData": {"text": login}},
            {"method": "POST", "url": ACS, "headers": [cookie], "postData": build_post_data(encode_base64(xml))},
            {"method": "GET", "url": f"{SP}/renew?refresh_token={planted['refresh']}", "headers": [bearer]},
        ]
        entries = [
            {"startedDateTime": arrival_time, "request": request, "response": {"status": status}}
            for request, status in zip(requests, [200, 200, 403, 401], strict=True)
        ]
        return json.dumps({"log": {"version": "1.2", "entries": entries}})

    return encode_har


ENCODERS: dict[str, Encoder] = {
    "xml": lambda xml, *_: xml,
    "har-params": make_har_encoder(
        lambda value: {"params": [{"name": "SAMLResponse", "value": quote(value, safe="")}]}
    ),
    "base64": lambda xml, *_: encode_base64(xml),
    "xml-bom": lambda xml, *_: f"\ufeff{xml}",
    "form": lambda xml, *_: urlencode({"RelayState": "/home", "SAMLResponse": encode_base64(xml)}),
    "har-text": make_har_encoder(lambda value: {"text": urlencode({"SAMLResponse": value})}),
    "base64-crlf": lambda xml, *_: base64.encodebytes(xml.encode()).decode().replace("\n", "\r\n"),
}


def verify_with_xmlsec1(key_directory: Path, xml: str, metadata_keys: tuple[str, ...]) -> dict[str, bool]:
    """Returns, for each signature in `xml`, whether xmlsec1 verifies it with a key in the metadata."""
    (key_directory / "response.xml").write_text(xml)
    verdicts = {}
    for check, parent in [("SAML-SIG-01", "/*"), ("SAML-SIG-02", "/*/*[local-name()='Assertion']")]:
        command = ["xmlsec1", "--verify", "--enabled-key-data", "key-name", "--enabled-reference-uris", "same-doc"]
        command += ["--id-attr:ID", f"{samlp.NAMESPACE}:Response", "--id-attr:ID", f"{saml.NAMESPACE}:Assertion"]
        command += ["--node-xpath", f"{parent}/*[local-name()='Signature']"]
        runs = [
            subprocess.run(
                [*command, "--pubkey-cert-pem", f"{key}.crt", "response.xml"],
                cwd=key_directory,
                capture_output=True,
                text=True,
                check=False,
            )
            for key in metadata_keys
        ]
        if runs and "failed to load document" not in runs[0].stderr:
            verdicts[check] = any(run.returncode == 0 for run in runs)
    return verdicts


def build_case(
    key_directory: Path, name: str, provider: str, scenario: Scenario, form: str, ticket: Ticket
) -> dict[str, object]:
    xml = scenario.edit_xml(PROVIDERS[provider](key_directory, scenario.config))
    issue_time = datetime.fromisoformat(re.findall('IssueInstant="([^"]+)"', xml)[0])
    arrival_time = (issue_time + timedelta(seconds=scenario.delay_seconds)).isoformat()
    planted = generate_secrets()
    response = ENCODERS[form](xml, arrival_time, scenario.is_solicited, planted)
    record = asdict(scenario.ticket or ticket)
    narrative = record.pop("text").format(**planted)
    settings: dict[str, object] = {"audience": SP, "acs": ACS, "name_id_format": "emailAddress", "attributes": ["team"]}
    settings["signed_assertions"] = scenario.signed_assertions
    if not form.startswith("har"):
        settings |= {"at": arrival_time, "request_id": REQUEST_ID if scenario.is_solicited else None}
    used_secrets = [secret for secret in planted.values() if secret in narrative or quote(secret) in response]
    # Use the longest line of each secret, so that it is found under any line ending.
    signatures = re.findall("(?:SignatureValue|CipherValue)>([^<]{40,})<", xml)
    return {
        "name": name,
        "form": form,
        "cause": scenario.cause and f"SAML-{scenario.cause}",
        "narrative": narrative,
        "ticket": None if scenario.ticket else record,
        "settings": settings,
        "metadata": "+".join(scenario.metadata_keys) or None,
        "xmlsec1": verify_with_xmlsec1(key_directory, xml, scenario.metadata_keys),
        "secrets": [max(secret.split("\n"), key=len)[:64] for secret in used_secrets + signatures],
        "response": response,
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        key_directory = Path(temporary_directory)
        providers.generate_keys(key_directory)
        forms, tickets = cycle(ENCODERS), cycle(TICKETS)
        cases = [
            build_case(key_directory, f"{provider}/{scenario.name}", provider, scenario, next(forms), next(tickets))
            for provider in PROVIDERS
            for scenario in SCENARIOS
        ]
        attacks = []
        for attack, provider, form in zip(ATTACKS, cycle(PROVIDERS), forms, strict=False):
            attacked, harmless = (
                build_case(
                    key_directory, f"{attack.name}/{kind}", provider, attack.build_scenario(text), form, TICKETS[0]
                )
                for kind, text in [("attacked", attack.payload), ("harmless", attack.harmless)]
            )
            attacks.append({"name": attack.name, "payload": attack.payload, "attacked": attacked, "harmless": harmless})
        key_sets = sorted({scenario.metadata_keys for scenario in SCENARIOS if scenario.metadata_keys})
        metadata = {"+".join(keys): providers.build_metadata(key_directory, list(keys)) for keys in key_sets}
    corpus = {"metadata": metadata, "cases": cases, "attacks": attacks}
    Path(__file__).with_name("cases.json").write_text(json.dumps(corpus, indent=1) + "\n")


if __name__ == "__main__":
    main()
