//! The worker process.

use std::fs::File;
use std::io::Read;

use ipc::{Channel, ChannelError};
use sandbox::Role;
use schemas::chat::Turn;
use schemas::gateway::GatewayRequest;
use schemas::worker::{DocumentFormat, ParsedDocument, WorkerJob, WorkerReport};
use schemas::{TooLong, UntrustedText};

use crate::formats;

/// Reports a record of the job's contract, or without one the document's text and headers.
pub const ROLE: Role = Role { name: "arrowslit:worker", is_service: false, main: run_reader };
/// Reports its model's reply as text.
pub const WRITER: Role = Role { name: "arrowslit:writer", is_service: false, main: run_writer };

/// All that a confined worker holds, besides its connection to the supervisor.
pub struct Assignment {
    pub job: WorkerJob,
    pub document: File,
    pub gateway: Channel,
}

/// Receives a job, confines this process, and reports the layers to the supervisor. The document is inaccessible until
/// that has succeeded.
pub fn accept_job(supervisor: &Channel) -> Result<Assignment, ChannelError> {
    let (job, [document, gateway]) = supervisor.receive_with()?;
    sandbox::confine_and_report(supervisor)?;
    Ok(Assignment { job, document: document.into(), gateway: gateway.into() })
}

fn run_reader(supervisor: &Channel) -> Result<(), ChannelError> {
    let Assignment { job, document, gateway } = accept_job(supervisor)?;
    let report = match (parse_document(document, &job.format, job.contract.is_none()), job.contract) {
        (Err(reason), _) => WorkerReport::Unreadable(UntrustedText::from_truncated(reason)),
        (Ok(parsed), None) => WorkerReport::Parsed(parsed),
        (Ok(ParsedDocument { text, .. }), Some(contract)) => {
            match contract.parse_reply(&request_reply(&gateway, text)?) {
                Ok(encoded) => WorkerReport::Record { indices: encoded.indices, quotes: encoded.quotes },
                Err(reason) => WorkerReport::Malformed(UntrustedText::from_truncated(reason)),
            }
        }
    };
    supervisor.send(&report)
}

fn run_writer(supervisor: &Channel) -> Result<(), ChannelError> {
    let Assignment { job, document, gateway } = accept_job(supervisor)?;
    let report = match parse_document(document, &job.format, false) {
        Err(reason) => WorkerReport::Unreadable(UntrustedText::from_truncated(reason)),
        Ok(ParsedDocument { text, .. }) => match request_reply(&gateway, text)?.trim() {
            "" => WorkerReport::Malformed(UntrustedText::from_truncated("the reply is empty")),
            reply => UntrustedText::try_from(reply.to_owned()).map_or_else(
                |reason| WorkerReport::Malformed(UntrustedText::from_truncated(reason)),
                |text| WorkerReport::Parsed(text.into()),
            ),
        },
    };
    supervisor.send(&report)
}

fn request_reply(gateway: &Channel, text: UntrustedText) -> Result<String, ChannelError> {
    gateway.send(&GatewayRequest::Document(text))?;
    Ok(gateway.receive::<Turn>()?.content)
}

fn parse_document(
    document: File,
    format: &DocumentFormat,
    needs_headers: bool,
) -> Result<ParsedDocument, Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    // One byte past the limit is enough for `formats` to refuse the file.
    document.take(formats::MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    let DocumentFormat::File { extension } = format else {
        return Ok(UntrustedText::try_from(String::from_utf8(bytes)?)?.into());
    };
    let text = formats::extract_text(&bytes, extension)?.try_into()?;
    let headers = needs_headers.then(|| formats::extract_headers(&bytes, extension)).into_iter().flatten();
    Ok(ParsedDocument {
        text,
        headers: headers.map(|(header, value)| Ok((header, value.try_into()?))).collect::<Result<_, TooLong>>()?,
    })
}
