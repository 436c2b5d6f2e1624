//! Passes a customer's files to the examiner process without parsing them, and receives the redacted result.

use std::io::Read;

use runtime::{Document, ExtractionError};
use sandbox::Layers;

use crate::error::Error;
use crate::examination::{Examination, ExaminationRequest, ExaminationResponse, MAX_SUBMISSION_BYTES, RedactedCopies};
use crate::{Check, Findings, Settings, examiner};

/// Unredacted files, which may contain live credentials. Deliberately implements neither `Debug` nor `Serialize`.
#[derive(Default)]
pub struct Submission {
    pub settings: Settings,
    pub narrative: Vec<u8>,
    pub response: Vec<u8>,
    pub metadata: Vec<u8>,
    pub key: Vec<u8>,
}

impl Submission {
    /// Runs the checks without redaction. The findings must not be stored.
    pub fn run_checks(&self) -> Result<Findings, Error> {
        Ok(self.run_examiner(None, RedactedCopies::default())?.0.findings)
    }

    /// Runs the checks and redacts the files. Files that this submission omits are taken from `previous`.
    pub fn examine_and_redact(
        &self,
        salt: String,
        previous: Option<&Examination>,
    ) -> Result<(Examination, Layers), Error> {
        let copies = previous.map(|previous| previous.copies.clone()).unwrap_or_default();
        let (mut examination, layers) = self.run_examiner(Some(salt), copies)?;
        let Some(previous) = previous else { return Ok((examination, layers)) };
        // Flags persist, so that a later benign reply cannot clear one.
        let previous_flags: Vec<_> = previous.flags.iter().filter(|flag| !examination.flags.contains(flag)).collect();
        examination.flags.extend(previous_flags);
        if self.response.is_empty() {
            // These checks need the original response. Signature findings remain valid only for the previous metadata.
            use Check::*;
            let signature_checks = [ResponseSignature, AssertionSignature, Signer, CertificateValidity];
            for check in signature_checks.into_iter().filter(|_| self.metadata.is_empty()).chain([Encryption]) {
                examination.findings.0[check as usize] = previous.findings[check].clone();
            }
        }
        Ok((examination, layers))
    }

    /// Runs the examiner's code in the calling process, without a sandbox.
    #[cfg(feature = "fuzzing")]
    pub fn examine_unconfined(
        &self,
        salt: Option<&str>,
        previous: Option<&Examination>,
    ) -> Result<Examination, String> {
        let previous_copies = previous.map(|previous| previous.copies.clone()).unwrap_or_default();
        let request = self.build_request(salt.map(String::from), previous_copies);
        examiner::examine_and_redact(&request, self.get_files()).map_err(|diagnostic| diagnostic.to_escaped_lines())
    }

    fn get_files(&self) -> [&[u8]; 4] {
        [&self.narrative, &self.response, &self.metadata, &self.key].map(Vec::as_slice)
    }

    fn build_request(&self, salt: Option<String>, previous_copies: RedactedCopies) -> ExaminationRequest {
        ExaminationRequest {
            settings: self.settings.clone(),
            file_lengths: self.get_files().map(<[u8]>::len),
            salt,
            previous_copies,
        }
    }

    fn run_examiner(
        &self,
        salt: Option<String>,
        previous_copies: RedactedCopies,
    ) -> Result<(Examination, Layers), Error> {
        let request = self.build_request(salt, previous_copies);
        let request_line = schemas::to_inert_json(&request) + "\n";
        if (request_line.len() + request.file_lengths.iter().sum::<usize>()) as u64 > MAX_SUBMISSION_BYTES {
            return Err(Error::SubmissionTooLarge { max_bytes: MAX_SUBMISSION_BYTES });
        }
        let [narrative, response, metadata, key] = self.get_files();
        let bytes = request_line.as_bytes().chain(narrative).chain(response).chain(metadata).chain(key);
        let document = Document::from_reader(bytes, "").map_err(Error::MemoryFile)?;
        match runtime::run_worker_without_model::<ExaminationResponse>(&examiner::ROLE, document) {
            Ok((Ok(examination), layers)) => Ok((examination, layers)),
            Ok((Err(reason), _)) => Err(Error::InvalidSubmission { diagnostic: reason.to_escaped_lines() }),
            Err(ExtractionError::Rejected(rejection)) => Err(Error::SubmissionRejected(rejection)),
            Err(ExtractionError::Failed(failure)) => Err(Error::ExaminerFailed(failure)),
        }
    }
}
