//! Extracts one of 150 records from a customer's narrative. The drafting model receives only that record.

use std::sync::LazyLock;

use runtime::{ExtractionConfig, ExtractionError, ModelSession};
use schemas::UntrustedText;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::prompt::{build_extraction_config, create_document};

macro_rules! define_choice_enums {
    ($($name:ident { $($variant:ident $value:literal),* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub enum $name {
            #[default]
            #[serde(rename = "not_stated")]
            NotStated,
            $(#[serde(rename = $value)] $variant),*
        }

        impl $name {
            const VALUES: &[&str] = &["not_stated", $($value),*];

            pub fn as_str(self) -> &'static str {
                Self::VALUES[self as usize]
            }
        }
    )*};
}

define_choice_enums! {
    Onset { Today "today", Earlier "earlier", NeverWorked "never_worked", Intermittent "intermittent" }
    RecentChange { None "none", Certificate "certificate", Settings "settings", Migration "migration" }
    SuspectedCause { Certificate "certificate", Clock "clock", Settings "settings", Account "account", Vendor "vendor" }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub onset: Onset,
    pub recent_change: RecentChange,
    pub suspects: SuspectedCause,
}

const INSTRUCTIONS: &str = r#"
The document is a customer's ticket about a failed sign-in.
onset: when the failures began. recent_change: what the customer changed. suspects: what the customer blames.

Document: Started an hour ago, right after IT swapped the signing cert.
{"onset": "today", "recent_change": "certificate", "suspects": "not_stated"}
Document: SSO does not work, can you look?
{"onset": "not_stated", "recent_change": "not_stated", "suspects": "not_stated"}
Document: We never got this to work. Is your service faulty?
{"onset": "never_worked", "recent_change": "not_stated", "suspects": "vendor"}
Document: Users are locked out since Monday, when we moved to another provider. Their profiles may be wrong.
{"onset": "earlier", "recent_change": "migration", "suspects": "account"}
Document: It fails now and then since we updated the configuration, which is probably wrong.
{"onset": "intermittent", "recent_change": "settings", "suspects": "settings"}
Document: Failing for three days, with no changes on our side. Perhaps time drift.
{"onset": "earlier", "recent_change": "none", "suspects": "clock"}"#;

static EXTRACTION_CONFIG: LazyLock<ExtractionConfig> = LazyLock::new(|| {
    let fields = json!({
        "onset": {"enum": Onset::VALUES},
        "recent_change": {"enum": RecentChange::VALUES},
        "suspects": {"enum": SuspectedCause::VALUES},
    });
    build_extraction_config(fields, INSTRUCTIONS)
});

impl Ticket {
    pub(crate) fn extract_from_narrative(
        session: &mut ModelSession<'_>,
        narrative: &UntrustedText,
    ) -> Result<Self, ExtractionError> {
        let record =
            runtime::read_record(session, create_document(narrative.for_worker())?, &EXTRACTION_CONFIG)?.record;
        Ok(serde_json::from_value(EXTRACTION_CONFIG.contract.render_record(&record))
            .expect("the contract lists this type's values"))
    }
}
