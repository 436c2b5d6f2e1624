//! The confined process that decodes a submission, verifies its original bytes, and then redacts it.
//! Except in the fuzzer, this module runs only in that process.

mod binding;
mod capture;
mod clock;
mod confirmation;
mod decryption;
mod error;
mod fields;
mod finding;
mod har;
mod message;
mod metadata;
mod near_miss;
mod page;
mod redact;
mod scan;
mod signature;
mod timestamp;
mod transport;
mod trust;
mod verify;
mod xml;

use std::io::Read;

use ipc::{Channel, ChannelError};
use runtime::format_diagnostic;
use sandbox::Role;
use schemas::UntrustedText;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use self::capture::Capture;
use self::error::SubmissionError;
use self::finding::Finding;
use self::message::Message;
use self::metadata::IdentityProvider;
use self::redact::Redactor;
use self::xml::Element;
use crate::examination::{Examination, ExaminationRequest, ExaminationResponse, FileKind, FileReceipt, RedactedCopies};
use crate::{Check, Findings, Settings};

pub const ROLE: Role = Role { name: "arrowslit:examiner", is_service: false, main };

const MAX_NARRATIVE_BYTES: usize = 64 << 10;

fn main(supervisor: &Channel) -> Result<(), ChannelError> {
    let mut bytes = Vec::new();
    worker::accept_job(supervisor)?.document.take(crate::MAX_SUBMISSION_BYTES).read_to_end(&mut bytes)?;
    let newline_index = bytes.iter().position(|byte| *byte == b'\n').ok_or(ChannelError::Malformed)?;
    let request: ExaminationRequest =
        serde_json::from_slice(&bytes[..newline_index]).map_err(|_| ChannelError::Malformed)?;
    let mut rest = &bytes[newline_index + 1..];
    let files = request.file_lengths.map(|length| rest.split_off(..length).unwrap_or_default());
    supervisor.send(&examine_and_redact(&request, files))
}

/// Examines `files`. If the request has a salt, the result and any error message are redacted.
pub fn examine_and_redact(request: &ExaminationRequest, files: [&[u8]; 4]) -> ExaminationResponse {
    let mut redactor = request.salt.as_deref().map(Redactor::new);
    examine_files(request, files, &mut redactor)
        .map_err(|error| redact_message(&mut redactor, format_diagnostic(&error)))
}

fn examine_files(
    request: &ExaminationRequest,
    files: [&[u8]; 4],
    redactor: &mut Option<Redactor>,
) -> Result<Examination, SubmissionError> {
    let [narrative, response, metadata, key] = files;
    let map_parse_error = |kind: FileKind| move |source| SubmissionError::InvalidFile { kind, source };
    let get_copy_text = |copy: &Option<UntrustedText>| copy.as_ref().map(|text| text.for_worker().to_owned());
    if narrative.len() > MAX_NARRATIVE_BYTES {
        return Err(SubmissionError::NarrativeTooLarge { byte_count: narrative.len(), max_bytes: MAX_NARRATIVE_BYTES });
    }

    let is_redacted_copy = response.is_empty();
    let capture = match is_redacted_copy {
        true => get_copy_text(&request.previous_copies.response).map(|xml| Capture {
            xml,
            transport: parse_stored_json(&request.previous_copies.transport),
            ..Capture::default()
        }),
        false => Some(Capture::from_bytes(response).map_err(map_parse_error(FileKind::Response))?),
    };
    let settings = merge_settings(request, capture.as_ref(), is_redacted_copy)?;
    let original = capture
        .as_ref()
        .map(|capture| xml::parse_document(&capture.xml))
        .transpose()
        .map_err(map_parse_error(FileKind::Response))?;
    let decryption_result = original
        .as_ref()
        .filter(|_| !is_redacted_copy)
        .and_then(|original| decryption::decrypt_assertion(original, key))
        .transpose()?;
    let decrypted =
        decryption_result.as_ref().and_then(|result| result.as_ref().ok()).map(|text| xml::parse_document(text));
    let decrypted = decrypted.transpose().map_err(|source| SubmissionError::InvalidDecryptedAssertion { source })?;
    let decryption_error = decryption_result.as_ref().and_then(|result| result.as_ref().err()).cloned();
    let message = original
        .as_ref()
        .map(|original| Message::new(original, decrypted.as_ref(), decryption_error, is_redacted_copy));
    let message = message.transpose().map_err(map_parse_error(FileKind::Response))?;

    let metadata_xml = if metadata.is_empty() {
        get_copy_text(&request.previous_copies.metadata)
    } else {
        Some(xml::decode_text(metadata))
    };
    let metadata_document =
        metadata_xml.as_deref().map(xml::parse_document).transpose().map_err(map_parse_error(FileKind::Metadata))?;
    let issuer = message.as_ref().and_then(Message::get_issuer);
    let provider = metadata_document
        .as_ref()
        .map(|document| IdentityProvider::from_metadata(Element::from_root(document), issuer.as_deref()));
    let provider = provider.transpose().map_err(map_parse_error(FileKind::Metadata))?;

    let findings = match message.as_ref().zip(capture.as_ref()) {
        Some((message, capture)) => verify::run_checks(message, provider.as_ref(), &settings, &capture.transport),
        None => {
            Check::ALL.map(|_| Finding::from_missing_evidence("the SAML response, or a HAR file of the failed sign-in"))
        }
    };
    let findings = Findings(findings.map(|Finding { state, expected, observed, note }| {
        let [expected, observed, note] = [expected, observed, note].map(|text| Some(redact_message(redactor, text?)));
        crate::Finding { state, expected, observed, note }
    }));
    let mut examination = Examination {
        findings,
        flags: vec![],
        copies: RedactedCopies::default(),
        receipts: vec![],
        redaction_counts: vec![],
    };
    let Some(redactor) = redactor else { return Ok(examination) };

    let narrative = [get_copy_text(&request.previous_copies.narrative), Some(xml::decode_text(narrative))];
    let narrative: Vec<_> =
        narrative.iter().flatten().map(|text| text.trim()).filter(|text| !text.is_empty()).collect();
    let narrative = narrative.join("\n\n");
    let response_document = decrypted.or(original);
    let scanner = scan::Scanner::new();
    examination.flags.extend(scanner.scan_text(FileKind::Narrative, &narrative));
    for (file_kind, document) in [(FileKind::Response, &response_document), (FileKind::Metadata, &metadata_document)] {
        examination
            .flags
            .extend(scanner.scan_text(file_kind, &document.as_ref().map(xml::collect_text).unwrap_or_default()));
    }

    // Redact the requests first, so that secrets identified by their field names are also redacted in the other files.
    let requests = capture.as_ref().and_then(|capture| capture.har.as_ref()).map(|har| har.build_transcript(redactor));
    let to_stored_text = |text: Option<String>| text.filter(|text| !text.is_empty())?.try_into().ok();
    examination.copies = RedactedCopies {
        requests: if is_redacted_copy { request.previous_copies.requests.clone() } else { to_stored_text(requests) },
        response: to_stored_text(response_document.map(|document| redactor.redact_xml(document))),
        metadata: to_stored_text(
            metadata_document
                .filter(|_| metadata.len() <= UntrustedText::MAX_BYTES)
                .map(|document| redactor.redact_xml(document)),
        ),
        narrative: to_stored_text(Some(redactor.redact_prose(&narrative))),
        settings: to_stored_text(Some(redactor.redact_settings(settings))),
        transport: to_stored_text(capture.as_ref().map(|capture| redactor.redact_transport(&capture.transport))),
    };
    examination.redaction_counts = redactor.count_secrets();
    for (file_kind, bytes) in [FileKind::Narrative, FileKind::Response, FileKind::Metadata].into_iter().zip(files) {
        let sha256 = (file_kind != FileKind::Narrative).then(|| Sha256::digest(bytes).into());
        examination.receipts.extend((!bytes.is_empty()).then_some(FileReceipt {
            file_kind,
            byte_count: bytes.len(),
            sha256,
        }));
    }
    Ok(examination)
}

fn redact_message(redactor: &mut Option<Redactor>, text: String) -> UntrustedText {
    UntrustedText::from_truncated(redactor.as_mut().map(|redactor| redactor.redact_value(&text)).unwrap_or(text))
}

fn parse_stored_json<T: DeserializeOwned + Default>(json: &Option<UntrustedText>) -> T {
    json.as_ref().and_then(|text| serde_json::from_str(text.for_worker()).ok()).unwrap_or_default()
}

/// Merges the settings in order of precedence: the request, the capture, then the previous submission.
fn merge_settings(
    request: &ExaminationRequest,
    capture: Option<&Capture>,
    is_redacted_copy: bool,
) -> Result<Settings, SubmissionError> {
    let (current, mut previous): (_, Settings) =
        (request.settings.clone(), parse_stored_json(&request.previous_copies.settings));
    if !is_redacted_copy && request.previous_copies.response.is_some() {
        // These values describe the previous sign-in, which the new response replaces.
        (previous.arrival_time, previous.request_id) = (None, None);
    }
    // A log timestamp may be local time or UTC, and assuming either could cause a false clock skew finding.
    if let Some(value) =
        current.arrival_time.as_deref().filter(|value| value.trim().parse::<jiff::Timestamp>().is_err())
    {
        return Err(SubmissionError::InvalidArrivalTime { value: value.into() });
    }
    Ok(Settings {
        audience: current.audience.or(previous.audience),
        acs: current.acs.or(previous.acs),
        arrival_time: current.arrival_time.or_else(|| capture?.arrival_time.clone()).or(previous.arrival_time),
        request_id: current.request_id.or_else(|| capture?.request_id.clone()).or(previous.request_id),
        name_id_format: current.name_id_format.or(previous.name_id_format),
        attributes: if current.attributes.is_empty() { previous.attributes } else { current.attributes },
        drift: current.drift.or(previous.drift),
        signed_assertions: current.signed_assertions || previous.signed_assertions,
    })
}
