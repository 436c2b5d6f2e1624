//! A task's private values, and which recipient has been sent which.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

use crate::redact::redact_values;

/// The handles that all sessions share.
pub struct PrivateValues {
    values: BTreeMap<String, String>,
    /// The names of the values that each recipient has been sent.
    disclosures: Mutex<BTreeMap<Recipient, BTreeSet<String>>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Recipient {
    Url(String),
    Server(String),
}

impl PrivateValues {
    pub fn new(values: BTreeMap<String, String>) -> Self {
        Self { values, disclosures: Mutex::default() }
    }

    pub fn get_value(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn record_disclosure(&self, recipient: &Recipient, names: &BTreeSet<String>) {
        self.lock_disclosures().entry(recipient.clone()).or_default().extend(names.iter().cloned());
    }

    /// Redacts only the values that `recipient` has been sent. Redacting any other would reveal which of the
    /// recipient's guesses is right.
    pub fn redact_output(&self, recipient: &Recipient, output: &[u8]) -> Vec<u8> {
        let names = self.lock_disclosures().get(recipient).cloned().unwrap_or_default();
        redact_values(output, names.iter().map(|name| (name.as_str(), self.values[name].as_str())))
    }

    pub fn redact_text(&self, recipient: &Recipient, text: impl AsRef<[u8]>) -> String {
        String::from_utf8_lossy_owned(self.redact_output(recipient, text.as_ref()))
    }

    fn lock_disclosures(&self) -> MutexGuard<'_, BTreeMap<Recipient, BTreeSet<String>>> {
        self.disclosures.lock().expect("no holder of this lock panics")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_that_was_sent_to_a_recipient_is_redacted_in_its_output() {
        let values = PrivateValues::new([("pin".into(), "4471".into()), ("limit".into(), "500".into())].into());
        let output = b"4470 4471 15000.00";
        let [bank, page] = ["bank", "page"].map(|name| Recipient::Server(name.into()));
        assert_eq!(values.redact_output(&bank, output), output);
        values.record_disclosure(&bank, &["pin".into()].into());
        assert_eq!(values.redact_output(&bank, output), b"4470 {{pin}} 15000.00");
        assert_eq!(values.redact_output(&page, output), output);
    }
}
