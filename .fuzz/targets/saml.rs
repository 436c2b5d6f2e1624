//! Fuzzes the examiner. The input is a response, metadata and a narrative, separated by form feeds.

#![no_main]

use std::collections::HashSet;
use std::sync::LazyLock;

use desk::{Check, Findings, State, Submission};
use schemas::UntrustedText;
use serde_json::Value;

const SEPARATOR: u8 = b'\x0c';
/// The redactor recompiles its patterns on each run, so only one in this many inputs is redacted.
const REDACTION_INTERVAL: usize = 32;

static CASES: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../apps/desk/cases/cases.json")).unwrap());

/// All claims that the identity provider signed. Its private key was discarded, so the fuzzer cannot sign others.
static SIGNED_CLAIMS: LazyLock<HashSet<Claims>> = LazyLock::new(|| {
    let responses = CASES["cases"].as_array().unwrap().iter().map(|case| case["response"].as_str().unwrap());
    let examinations = responses.map(|text| build_submission(text.as_bytes()).examine_unconfined(None, None).unwrap());
    examinations.filter_map(|examination| get_signed_claims(&examination.findings)).collect()
});

type Claims = [Option<String>; 6];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let submission = build_submission(input);
    let Ok(unredacted) = submission.examine_unconfined(None, None) else { return };
    // Custom metadata may trust a different signer, whose claims are not in `SIGNED_CLAIMS`.
    if let Some(claims) = get_signed_claims(&unredacted.findings).filter(|_| !input.contains(&SEPARATOR)) {
        assert!(SIGNED_CLAIMS.contains(&claims), "forged: {claims:?}");
    }
    if input.iter().map(|&byte| usize::from(byte)).sum::<usize>() % REDACTION_INTERVAL != 0 {
        return;
    }
    let redacted = submission
        .examine_unconfined(Some("salt"), None)
        .expect("redaction accepts every input that the checks accept");
    assert!(Check::ALL.iter().all(|&check| redacted.findings[check].state == unredacted.findings[check].state));
    let reexamined = Submission::default()
        .examine_unconfined(Some("salt"), Some(&redacted))
        .expect("a redacted copy can be examined again");
    assert_eq!(get_signed_claims(&reexamined.findings), None, "a redacted copy has a verified signature");
});

/// Uses the settings of the first case, and its metadata unless `input` contains metadata.
fn build_submission(input: &[u8]) -> Submission {
    let case = &CASES["cases"][0];
    let default_metadata = CASES["metadata"][case["metadata"].as_str().unwrap()].as_str().unwrap();
    let mut files = input.splitn(3, |&byte| byte == SEPARATOR).map(Vec::from);
    Submission {
        settings: serde_json::from_value(case["settings"].clone()).unwrap(),
        response: files.next().unwrap_or_default(),
        metadata: files.next().unwrap_or_else(|| default_metadata.into()),
        narrative: files.next().unwrap_or_default(),
        key: Vec::new(),
    }
}

/// Returns the assertion's claims if a verified signature covers them.
fn get_signed_claims(findings: &Findings) -> Option<Claims> {
    use Check::*;
    let is_signed =
        [ResponseSignature, AssertionSignature].iter().any(|&check| findings[check].state == State::Verified);
    let claims = [NameId, AssertionIssuer, Audience, Recipient, NotOnOrAfter, Attributes];
    is_signed.then(|| claims.map(|check| findings[check].observed.as_ref().map(UntrustedText::escaped)))
}
