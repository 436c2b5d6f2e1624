//! The twenty checks, their states, and the fixed texts that describe their faults.

use std::ops::Index;

use schemas::UntrustedText;
use serde::{Deserialize, Serialize};

use crate::display::impl_display_via_serde;

macro_rules! define_checks {
    ($($name:ident $id:literal $title:literal $cause:literal $remediation:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Check { $(#[serde(rename = $id)] $name),* }

        impl Check {
            pub const ALL: [Self; 20] = [$(Self::$name),*];

            pub fn get_title(self) -> &'static str {
                match self { $(Self::$name => $title),* }
            }

            fn get_failure_fault(self) -> Fault {
                match self { $(Self::$name => Fault { cause: $cause, remediation: $remediation }),* }
            }
        }
    };
}

define_checks! {
    ResponseSignature "SAML-SIG-01" "Response signature"
        "the response has no valid signature"
        "Turn signing on at the identity provider, and make sure that nothing rewrites the response on its way.",
    AssertionSignature "SAML-SIG-02" "Assertion signature"
        "the assertion has no valid signature"
        "Have the identity provider sign assertions, and make sure that nothing rewrites them on their way.",
    Signer "SAML-CERT-01" "Signer is in the metadata"
        "the signing certificate is not the one in the metadata"
        "Export the identity provider's current metadata, and load it into the service provider.",
    CertificateValidity "SAML-CERT-02" "Certificate validity"
        "the signing certificate is outside its validity period"
        "Put a current signing certificate in place at the identity provider, then load its new metadata.",
    ResponseIssuer "SAML-ISS-01" "Response issuer"
        "the response's issuer is not the identity provider in the metadata"
        "Load the metadata of the identity provider that users sign in to, or correct its entity ID.",
    AssertionIssuer "SAML-ISS-02" "Assertion issuer"
        "the assertion's issuer is not the identity provider in the metadata"
        "Make the assertion's issuer equal the entity ID in the identity provider's metadata.",
    Audience "SAML-AUD-01" "Audience"
        "the audience is not the service provider's entity ID"
        "At the identity provider, set the audience (entity ID) to exactly the expected value.",
    Destination "SAML-DEST-01" "Destination"
        "the response is addressed to the wrong URL"
        "At the identity provider, set the reply (ACS) URL to exactly the expected value.",
    Recipient "SAML-RECIP-01" "Recipient"
        "the assertion names the wrong recipient URL"
        "At the identity provider, set the recipient URL to exactly the expected value.",
    ResponseRequest "SAML-INRESP-01" "Response answers the request"
        "the response does not answer the sign-in request that was sent"
        "Start again from the application in a single tab, without a bookmark or the Back button.",
    AssertionRequest "SAML-INRESP-02" "Assertion answers the request"
        "the assertion does not answer the sign-in request that was sent"
        "Have the identity provider put the request's ID into the subject confirmation.",
    Skew "SAML-SKEW-01" "Clock skew"
        "the identity provider's clock differs from the receiver's"
        "Synchronise both clocks with a time server.",
    NotBefore "SAML-COND-01" "NotBefore"
        "the assertion was not valid yet when it arrived"
        "Set the identity provider's NotBefore earlier, or allow for clock drift at the service provider.",
    NotOnOrAfter "SAML-COND-02" "NotOnOrAfter"
        "the assertion had expired when it arrived"
        "Sign in afresh. If it happens again, check the identity provider's clock and the assertion's lifetime.",
    NameId "SAML-NAMEID-01" "NameID is present"
        "the assertion has no NameID for the user"
        "Map a user attribute to the NameID at the identity provider, and check that this user has a value for it.",
    NameIdFormat "SAML-NAMEID-02" "NameID format"
        "the NameID has the wrong format"
        "At the identity provider, send the NameID in the expected format.",
    Confirmation "SAML-SCM-01" "Subject confirmation method"
        "the assertion has no bearer subject confirmation"
        "Set the subject confirmation method to bearer at the identity provider.",
    Status "SAML-STATUS-01" "Status"
        "the identity provider refused the sign-in"
        "Look in the identity provider's log for the reason, and check that the user is assigned to the application.",
    Attributes "SAML-ATTR-01" "Attributes"
        "a required attribute is missing, empty or sent twice"
        "Release each required attribute once, under exactly the expected name.",
    Encryption "SAML-ENC-01" "Encryption"
        "the assertion cannot be decrypted with the service provider's key"
        "Give the identity provider the service provider's current encryption certificate.",
}

/// The description of a check that did not pass.
#[derive(Clone, Copy)]
pub struct Fault {
    /// A clause that states the cause.
    pub cause: &'static str,
    /// A sentence that tells the customer how to fix it.
    pub remediation: &'static str,
}

impl Check {
    /// Describes the `review_required` state, for which some failure texts are inaccurate.
    fn get_review_fault(self) -> Fault {
        let Fault { cause, remediation } = self.get_failure_fault();
        let (cause, remediation) = match self {
            Self::AssertionSignature => {
                ("the response has several assertions", "Have the identity provider send a single assertion.")
            }
            Self::Signer => ("the identity provider's metadata has expired", remediation),
            Self::ResponseIssuer | Self::AssertionIssuer => (
                "the issuer is missing or has the wrong format",
                "Have the identity provider name itself, in the entity format, in the response and the assertion.",
            ),
            Self::Destination => ("the response does not name the URL that it was posted to", remediation),
            Self::NotOnOrAfter => (
                "the assertion has no expiry, or it or its session had just expired",
                "Check the lifetimes that the identity provider sets, and allow for clock drift.",
            ),
            Self::Confirmation => (
                "the response departs from SAML's browser sign-on profile",
                "Correct what the note names at the identity provider.",
            ),
            _ => (cause, remediation),
        };
        Fault { cause, remediation }
    }

    /// Each check precedes the checks that can fail as a consequence of it.
    const CAUSAL_ORDER: [Self; 20] = {
        use Check::*;
        [
            Status,
            Encryption,
            ResponseIssuer,
            AssertionIssuer,
            Signer,
            AssertionSignature,
            ResponseSignature,
            CertificateValidity,
            Audience,
            Destination,
            Recipient,
            NotOnOrAfter,
            Skew,
            NotBefore,
            ResponseRequest,
            AssertionRequest,
            NameId,
            Confirmation,
            NameIdFormat,
            Attributes,
        ]
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Verified,
    Failed,
    /// Some service providers accept this, and some do not.
    ReviewRequired,
    /// Evidence is missing.
    NotVerified,
    /// No expected value was configured.
    NotTested,
    NotApplicable,
}

impl_display_via_serde!(Check, State);

impl State {
    pub const ALL: [Self; 6] =
        [Self::Verified, Self::Failed, Self::ReviewRequired, Self::NotVerified, Self::NotTested, Self::NotApplicable];

    pub fn is_fault(self) -> bool {
        matches!(self, Self::Failed | Self::ReviewRequired)
    }
}

/// The result of one check. Its text fields are for display only.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding<Text = UntrustedText> {
    pub state: State,
    pub expected: Option<Text>,
    pub observed: Option<Text>,
    pub note: Option<Text>,
}

/// One finding for each of [`Check::ALL`], so that the examiner cannot omit or add a check.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Findings(pub(crate) [Finding; 20]);

/// A finding in its printed and published form.
#[derive(Serialize)]
pub struct FindingRow<'a> {
    pub id: Check,
    pub title: &'static str,
    #[serde(flatten)]
    pub finding: &'a Finding,
}

impl Findings {
    pub fn list_rows(&self) -> Vec<FindingRow<'_>> {
        Check::ALL.map(|id| FindingRow { id, title: id.get_title(), finding: &self[id] }).into()
    }

    pub fn get_states(&self) -> States {
        States(self.0.each_ref().map(|finding| finding.state))
    }
}

impl Index<Check> for Findings {
    type Output = Finding;

    fn index(&self, check: Check) -> &Finding {
        &self.0[check as usize]
    }
}

/// The states of all findings, without their text.
#[derive(Clone, Copy, Debug)]
pub struct States(pub(crate) [State; 20]);

impl States {
    pub fn get_state(self, check: Check) -> State {
        self.0[check as usize]
    }

    pub fn get_fault(self, check: Check) -> Fault {
        if self.get_state(check) == State::ReviewRequired {
            check.get_review_fault()
        } else {
            check.get_failure_fault()
        }
    }

    /// Returns the checks in `state`, in causal order.
    pub fn list_checks_in_state(self, state: State) -> impl Iterator<Item = Check> {
        Check::CAUSAL_ORDER.into_iter().filter(move |check| self.get_state(*check) == state)
    }

    /// Returns the failed checks, then those that need review. The first is the rule-based root cause.
    pub fn list_faults(self) -> impl Iterator<Item = Check> {
        self.list_checks_in_state(State::Failed).chain(self.list_checks_in_state(State::ReviewRequired))
    }
}

#[cfg(test)]
impl States {
    pub(crate) fn from_overrides(overrides: &[(Check, State)]) -> Self {
        let mut states = [State::Verified; 20];
        overrides.iter().for_each(|(check, state)| states[*check as usize] = *state);
        Self(states)
    }
}

#[test]
fn every_check_can_be_a_root_cause() {
    assert!(Check::ALL.iter().all(|check| Check::CAUSAL_ORDER.contains(check)));
}

#[test]
fn faults_are_ordered_by_severity_then_causal_order() {
    use Check::*;
    let states = States::from_overrides(&[
        (Status, State::ReviewRequired),
        (ResponseSignature, State::Failed),
        (Signer, State::Failed),
        (Skew, State::NotVerified),
    ]);
    assert_eq!(Vec::from_iter(states.list_faults()), [Signer, ResponseSignature, Status]);
}

#[test]
fn review_required_has_a_different_cause_text_than_failed() {
    use Check::*;
    let get_cause = |check, state| States::from_overrides(&[(check, state)]).get_fault(check).cause;
    assert!(get_cause(Signer, State::ReviewRequired).contains("has expired"));
    for check in [AssertionSignature, Signer, ResponseIssuer, AssertionIssuer, Destination, NotOnOrAfter, Confirmation]
    {
        assert_ne!(get_cause(check, State::Failed), get_cause(check, State::ReviewRequired));
    }
}

#[test]
fn each_row_pairs_a_check_with_its_finding() {
    let get_state = |check| if check == Check::Skew { State::Failed } else { State::Verified };
    let findings = Findings(Check::ALL.map(|check| Finding {
        state: get_state(check),
        expected: None,
        observed: None,
        note: None,
    }));
    let rows = findings.list_rows().into_iter().map(|row| (row.id, row.finding.state));
    assert_eq!(Vec::from_iter(rows), Check::ALL.map(|check| (check, get_state(check))));
}
