"""Issues responses from two real identity providers, signed with temporary keys."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from saml2 import BINDING_HTTP_POST, BINDING_HTTP_REDIRECT, class_name, saml, samlp, xmldsig
from saml2.config import IdPConfig
from saml2.metadata import entity_descriptor
from saml2.server import Server
from saml2.sigver import pre_signature_part, signed_instance_factory

IDP = "https://idp.customer.example/saml"
SP = "https://app.vendor.example/saml"
ACS = "https://app.vendor.example/saml/acs"
REQUEST_ID = "_4f1c2a7be0d94c35"

# Each key's size in bits, and the start and end of its certificate's validity in days from now.
KEYS = {
    "first": (2048, -400, 3650),
    "second": (3072, -30, 3650),
    "third": (4096, -1, 3650),
    "expired": (2048, -800, -3),
    "sp": (2048, -400, 3650),
}


@dataclass(frozen=True)
class ProviderConfig:
    """The identity provider's configuration. The defaults give a response that the service provider accepts."""

    key: str = "first"
    algorithm: str = xmldsig.SIG_RSA_SHA256
    sign_response: bool = True
    sign_assertion: bool = True
    encrypt: bool = False
    issuer: str = IDP
    assertion_issuer: str = IDP
    audience: str = SP
    destination: str = ACS
    recipient: str = ACS
    request_id: str | None = REQUEST_ID
    assertion_request_id: str | None = REQUEST_ID
    name: str | None = "analyst@customer.example"
    name_format: str = saml.NAMEID_FORMAT_EMAILADDRESS
    method: str = saml.SCM_BEARER
    not_before_offset_seconds: int = -30
    attributes: dict[str, list[str]] = field(default_factory=lambda: {"team": ["finance"], "access": ["reader"]})
    denial_message: str | None = None


def generate_keys(key_directory: Path) -> None:
    now = datetime.now(UTC)
    for name, (bits, start_days, end_days) in KEYS.items():
        key = rsa.generate_private_key(65537, bits)
        subject = x509.Name.from_rfc4514_string(f"CN={name}.keys.example")
        builder = x509.CertificateBuilder(
            subject,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now + timedelta(start_days),
            now + timedelta(end_days),
        )
        pem = serialization.Encoding.PEM
        (key_directory / f"{name}.crt").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
        private_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (key_directory / f"{name}.key").write_bytes(private_pem)


def build_pysaml2_config(key_directory: Path, issuer: str, keys: list[str]) -> IdPConfig:
    """The first of `keys` signs responses; the metadata lists all of them."""
    certificate = "".join((key_directory / "sp.crt").read_text().splitlines()[1:-1])
    service_provider = f"""<EntityDescriptor xmlns="urn:oasis:names:tc:SAML:2.0:metadata" entityID="{SP}">
      <SPSSODescriptor protocolSupportEnumeration="{samlp.NAMESPACE}"><KeyDescriptor use="encryption">
      <KeyInfo xmlns="{xmldsig.NAMESPACE}"><X509Data><X509Certificate>{certificate}</X509Certificate></X509Data>
      </KeyInfo></KeyDescriptor><AssertionConsumerService Binding="{BINDING_HTTP_POST}" Location="{ACS}" index="0"/>
      </SPSSODescriptor></EntityDescriptor>"""
    idp = {
        "endpoints": {"single_sign_on_service": [(f"{IDP}/sso", BINDING_HTTP_REDIRECT)]},
        "policy": {"default": {"lifetime": {"minutes": 5}, "name_form": saml.NAME_FORMAT_BASIC}},
    }
    settings = {
        "entityid": issuer,
        "service": {"idp": idp},
        "key_file": str(key_directory / f"{keys[0]}.key"),
        "cert_file": str(key_directory / f"{keys[0]}.crt"),
        "additional_cert_files": [str(key_directory / f"{key}.crt") for key in keys[1:]],
        "metadata": {"inline": [service_provider]},
    }
    return IdPConfig().load(settings)


def build_metadata(key_directory: Path, keys: list[str]) -> str:
    descriptor = entity_descriptor(build_pysaml2_config(key_directory, IDP, keys))
    descriptor.extensions = None
    return str(descriptor)


def issue_with_pysaml2(key_directory: Path, config: ProviderConfig) -> str:
    server = Server(config=build_pysaml2_config(key_directory, config.issuer, [config.key]))
    digest = xmldsig.DIGEST_SHA1 if config.algorithm == xmldsig.SIG_RSA_SHA1 else xmldsig.DIGEST_SHA256
    signing_options = {"sign_alg": config.algorithm, "digest_alg": digest}
    if config.denial_message is not None:
        status = (samlp.STATUS_REQUEST_DENIED, config.denial_message)
        return str(
            server.create_error_response(config.request_id, config.destination, status, sign=True, **signing_options)
        )
    response = server.create_authn_response(
        config.attributes,
        config.request_id,
        config.destination,
        SP,
        name_id=saml.NameID(format=config.name_format, text=config.name),
        authn={"class_ref": saml.AUTHN_PASSWORD_PROTECTED},
        sign_response=config.encrypt,
        sign_assertion=config.encrypt,
        encrypt_assertion=config.encrypt,
        **signing_options,
    )
    if config.encrypt:
        return str(response)

    # pysaml2's configuration cannot express most faults, so they are injected before signing.
    assertion = response.assertion[0] if isinstance(response.assertion, list) else response.assertion
    assertion.issuer = saml.Issuer(text=config.assertion_issuer)
    assertion.conditions.audience_restriction[0].audience[0].text = config.audience
    not_before = datetime.now(UTC) + timedelta(seconds=config.not_before_offset_seconds)
    assertion.conditions.not_before = f"{not_before:%FT%T.%f}0Z"
    confirmation = assertion.subject.subject_confirmation[0]
    confirmation.method = config.method
    confirmation.subject_confirmation_data.recipient = config.recipient
    confirmation.subject_confirmation_data.in_response_to = config.assertion_request_id
    if config.name is None:
        assertion.subject.name_id = None
    signed = [
        element
        for element, is_signed in [(assertion, config.sign_assertion), (response, config.sign_response)]
        if is_signed
    ]
    for number, element in enumerate(signed, 1):
        element.signature = pre_signature_part(element.id, server.sec.my_cert, number, **signing_options)
    return str(signed_instance_factory(response, server.sec, [(class_name(element), element.id) for element in signed]))


def issue_with_simplesamlphp(key_directory: Path, config: ProviderConfig) -> str:
    command = ["php", "-d", "error_reporting=E_ERROR", str(Path(__file__).with_name("issue.php")), str(key_directory)]
    return subprocess.check_output(command, input=json.dumps(asdict(config)), text=True)


PROVIDERS: dict[str, Callable[[Path, ProviderConfig], str]] = {
    "pysaml2": issue_with_pysaml2,
    "simplesamlphp": issue_with_simplesamlphp,
}
