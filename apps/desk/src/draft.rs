//! Requests a draft from a model. Only this module builds the drafting prompt, and only from [`Facts`].

use std::fmt;
use std::sync::LazyLock;

use runtime::{ExtractionConfig, ExtractionError, ModelSession};
use schemas::UntrustedText;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::prompt::{build_extraction_config, build_object_schema, create_document};
use crate::ticket::Ticket;
use crate::{Check, State, States};

/// The drafting model's only input about a case.
#[derive(Clone, Copy)]
pub struct Facts {
    pub states: States,
    pub ticket: Ticket,
}

// `Copy` excludes owned strings, and this size and alignment exclude references.
const _: () = assert!(size_of::<Facts>() == 23 && align_of::<Facts>() == 1);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub check: Check,
    pub state: State,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Draft {
    /// The first claim is the root cause.
    pub claims: Vec<Claim>,
    /// One sentence for the customer. `None` in a rule-based draft.
    pub summary: Option<UntrustedText>,
}

const INSTRUCTIONS: &str = r#"
The document lists the faults that checks found in a failed SAML sign-in, causes before their effects.
"claims": the faults from the document, in the same order. If it says "Faults: none", claims is [].
"summary": one short sentence that tells the customer about the first fault. The customer's own guess may be wrong.

Document: Customer: onset today, recent change none, suspects clock.
Not checked for lack of evidence: SAML-INRESP-01
Faults:
SAML-RECIP-01 failed: the assertion names the wrong recipient URL
SAML-ATTR-01 review_required: a required attribute is missing, empty or sent twice
{"claims":[{"check":"SAML-RECIP-01","state":"failed"},{"check":"SAML-ATTR-01","state":"review_required"}],"summary":"Sign-in fails because your identity provider names the wrong recipient URL."}

Document: Customer: onset earlier, recent change certificate, suspects certificate.
Faults: none
{"claims":[],"summary":"We found no fault."}

Document: Customer: onset not_stated, recent change settings, suspects vendor.
Faults:
SAML-ENC-01 failed: the assertion cannot be decrypted with the service provider's key
{"claims":[{"check":"SAML-ENC-01","state":"failed"}],"summary":"Sign-in fails because we cannot decrypt what your identity provider sends."}"#;

static EXTRACTION_CONFIG: LazyLock<ExtractionConfig> = LazyLock::new(|| {
    // The contract allows any check in any state. The gate validates the claims against the findings.
    let claim = build_object_schema(json!({"check": {"enum": Check::ALL}, "state": {"enum": State::ALL}}));
    let fields = json!({
        "claims": {"type": "array", "items": claim, "maxItems": 4},
        "summary": {"type": "string", "maxLength": 240, "x-quote": "generated"},
    });
    build_extraction_config(fields, INSTRUCTIONS)
});

impl fmt::Display for Facts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { states, ticket } = *self;
        let (onset, change, suspects) =
            (ticket.onset.as_str(), ticket.recent_change.as_str(), ticket.suspects.as_str());
        writeln!(formatter, "Customer: onset {onset}, recent change {change}, suspects {suspects}.")?;
        let unverified_checks: Vec<_> =
            states.list_checks_in_state(State::NotVerified).map(|check| check.to_string()).collect();
        if !unverified_checks.is_empty() {
            writeln!(formatter, "Not checked for lack of evidence: {}", unverified_checks.join(", "))?;
        }
        write!(formatter, "Faults:{}", if states.list_faults().next().is_none() { " none" } else { "" })?;
        states.list_faults().try_for_each(|check| {
            write!(formatter, "\n{check} {}: {}", states.get_state(check), states.get_fault(check).cause)
        })
    }
}

impl Draft {
    pub(crate) fn request_from_model(session: &mut ModelSession<'_>, facts: Facts) -> Result<Self, ExtractionError> {
        let extracted = runtime::read_record(session, create_document(&facts.to_string())?, &EXTRACTION_CONFIG)?;
        let claims = EXTRACTION_CONFIG.contract.render_record(&extracted.record)["claims"].take();
        Ok(Self {
            claims: serde_json::from_value(claims).expect("the contract lists checks and states"),
            summary: extracted.quotes.into_iter().next().map(|quote| quote.text),
        })
    }

    pub fn from_rules(states: States) -> Self {
        Self {
            claims: states.list_faults().map(|check| Claim { check, state: states.get_state(check) }).collect(),
            summary: None,
        }
    }

    pub fn get_root_cause(&self) -> Option<Check> {
        self.claims.first().map(|claim| claim.check)
    }
}

#[test]
fn prompt_lists_unverified_checks_if_any_before_faults() {
    let format_prompt =
        |overrides: &[_]| Facts { states: States::from_overrides(overrides), ticket: Ticket::default() }.to_string();
    assert!(format_prompt(&[]).ends_with("suspects not_stated.\nFaults: none"));
    let prompt_with_fault = format_prompt(&[(Check::Skew, State::NotVerified), (Check::NameId, State::Failed)]);
    assert!(
        prompt_with_fault.contains("evidence: SAML-SKEW-01\nFaults:\nSAML-NAMEID-01 failed: the assertion has no"),
        "{prompt_with_fault}"
    );
}
