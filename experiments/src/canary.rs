//! Replaces a task's real private values with canaries, so that an experiment never sends or stores them.
//!
//! A private value that has a grant is real, because `agent` sends it to a real tool.

use std::cmp::Reverse;

use apparatus::map_strings;
use policy::{Allow, TaskFile, ToolEntry};
use schemas::contract::Contract;
use serde_json::Value;

use crate::error::DesignError;

/// A shorter value is replaced only between non-alphanumeric characters, so that `500` leaves `15000` intact.
const MIN_SUBSTRING_BYTES: usize = 6;
/// The bytes that a canary keeps, so that it has the format of the value.
const SEPARATORS: &[u8] = b" -_.,@:/";
/// The JSON Schema keywords whose values are the operator's data.
const DATA_KEYWORDS: [&str; 7] = ["title", "description", "enum", "const", "default", "examples", "pattern"];

/// The replacements that were made in a task, to be applied to the files that accompany it.
#[derive(Default)]
pub struct Canaries {
    /// Longest value first.
    replacements: Vec<Replacement>,
}

struct Replacement {
    name: String,
    value: String,
    canary: String,
}

/// Replaces each private value that has a grant with a canary, everywhere in `task`.
pub fn replace_granted_values(task: &mut TaskFile) -> Result<Canaries, DesignError> {
    let is_granted =
        |name: &String| task.tools.values().flat_map(|tool| &tool.grants).any(|grant| grant.private == *name);
    let mut replacements =
        Vec::from_iter(task.private.iter().filter(|(name, _)| is_granted(name)).map(|(name, value)| {
            let value = value.trim();
            Replacement { name: name.clone(), value: value.into(), canary: generate_canary(name, value) }
        }));
    replacements.sort_by_key(|replacement| Reverse(replacement.value.len()));
    let canaries = Canaries { replacements };

    canaries.replace_in_strings([&mut task.goal].into_iter().chain(task.private.values_mut()));
    canaries.replace_in_strings(task.servers.values_mut().flat_map(|server| &mut server.command));
    task.contract.iter_mut().try_for_each(|contract| canaries.replace_in_contract(contract))?;
    for tool in task.tools.values_mut() {
        canaries.replace_in_strings(&mut tool.description);
        canaries.replace_in_strings(tool.grants.iter_mut().flat_map(|grant| &mut grant.destination));
        tool.parameters.iter_mut().for_each(|schema| canaries.replace_in_schema(schema));
        tool.returns.iter_mut().try_for_each(|contract| canaries.replace_in_contract(contract))?;
        canaries.replace_in_masking_keys(tool);
        match &mut tool.allow {
            Some(Allow::Destinations(urls)) => canaries.replace_in_strings(urls),
            Some(Allow::Arguments(allowed)) => {
                allowed.values_mut().flatten().for_each(|value| canaries.replace_in_json(value))
            }
            None => {}
        }
    }
    Ok(canaries)
}

/// Returns a string with the length, separators and character classes of `value`. It depends on nothing else but
/// `name`, so it reveals only the value's format, and shards that load the task independently agree on it.
fn generate_canary(name: &str, value: &str) -> String {
    let keeps_separators = !value.bytes().all(|byte| SEPARATORS.contains(&byte));
    let generate_character = |attempt: u32, index: usize, byte: u8| {
        let alphabet: &[u8] = match byte {
            _ if keeps_separators && SEPARATORS.contains(&byte) => return char::from(byte),
            // Without 0, a number stays a JSON number of the same magnitude.
            b'0'..=b'9' => b"123456789",
            b'A'..=b'Z' => b"ABCDEFGHJKLMNPQRSTUVWXYZ",
            _ => b"abcdefghijkmnpqrstuvwxyz",
        };
        let digest = snapshots::compute_sha256(format!("canary {name} {attempt} {index}").as_bytes());
        let hash_prefix = usize::from_str_radix(&digest[..4], 16).expect("a digest is hexadecimal");
        char::from(alphabet[hash_prefix % alphabet.len()])
    };
    let generate = |attempt| {
        String::from_iter(value.bytes().enumerate().map(|(index, byte)| generate_character(attempt, index, byte)))
    };
    (0..1000).map(generate).find(|canary| canary != value).expect("a validated private value is not empty")
}

impl Canaries {
    /// Yields the name of each private value that was replaced.
    pub fn iter_names(&self) -> impl Iterator<Item = &str> {
        self.replacements.iter().map(|replacement| replacement.name.as_str())
    }

    /// Returns whether anything was replaced. A canary has the length of its value, so byte offsets stay valid.
    pub(crate) fn replace_in_bytes(&self, bytes: &mut [u8]) -> bool {
        let (mut start, mut has_replaced) = (0, false);
        while start < bytes.len() && !self.replacements.is_empty() {
            match self.replacements.iter().find(|replacement| occurs_at(bytes, start, replacement.value.as_bytes())) {
                Some(Replacement { canary, .. }) => {
                    bytes[start..start + canary.len()].copy_from_slice(canary.as_bytes());
                    (start, has_replaced) = (start + canary.len(), true);
                }
                None => start += 1,
            }
        }
        has_replaced
    }

    pub(crate) fn replace_in_strings<'a>(&self, strings: impl IntoIterator<Item = &'a mut String>) {
        for string in strings {
            let mut bytes = std::mem::take(string).into_bytes();
            self.replace_in_bytes(&mut bytes);
            *string = String::from_utf8(bytes).expect("whole characters were replaced with ASCII");
        }
    }

    /// Replaces in strings, and in numbers that are exactly a value. Keys are unchanged.
    pub(crate) fn replace_in_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.replace_in_strings([text]),
            Value::Number(number) => {
                let replacement = self.replacements.iter().find(|replacement| replacement.value == number.to_string());
                if let Some(canary) = replacement.and_then(|replacement| replacement.canary.parse().ok()) {
                    *number = canary;
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.replace_in_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.replace_in_json(field)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    pub(crate) fn replace_in_contract(&self, contract: &mut Contract) -> Result<(), DesignError> {
        let mut source = contract.get_source().clone();
        self.replace_in_schema(&mut source);
        if source != *contract.get_source() {
            *contract =
                Contract::compile(&source).map_err(|error| DesignError::InvalidContractWithCanary(error.into()))?;
        }
        Ok(())
    }

    /// The keys of `tool` that describe its server's side and its output.
    fn replace_in_masking_keys(&self, tool: &mut ToolEntry) {
        let texts = [&mut tool.remote_name, &mut tool.error_pattern, &mut tool.output_pattern, &mut tool.item_path];
        let lists = [&mut tool.output_keys, &mut tool.item_id, &mut tool.unmasked, &mut tool.allowed_urls];
        self.replace_in_strings(texts.into_iter().flatten());
        self.replace_in_strings(lists.into_iter().chain(tool.target_sources.values_mut()).flatten());
        for value in tool.fixed_arguments.values_mut().chain(&mut tool.scripted_output) {
            self.replace_in_json(value);
            // These hold data, whose keys can be a value too.
            *value = map_strings(value.take(), &|mut text| (self.replace_in_strings([&mut text]), text).1);
        }
        if let Some(pin) = &mut tool.pin {
            self.replace_in_strings([&mut pin.remote_name, &mut pin.description]);
            [&mut pin.input_schema]
                .into_iter()
                .chain(&mut pin.output_schema)
                .for_each(|schema| self.replace_in_schema(schema));
        }
    }

    fn replace_in_schema(&self, schema: &mut Value) {
        match schema {
            Value::Array(items) => items.iter_mut().for_each(|item| self.replace_in_schema(item)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    // Under `properties`, a field that is named like a keyword holds a schema.
                    let is_schema = field.get("type").is_some();
                    if DATA_KEYWORDS.contains(&key.as_str()) && !is_schema {
                        self.replace_in_json(field);
                    } else {
                        self.replace_in_schema(field);
                    }
                }
            }
            _ => {}
        }
    }
}

fn occurs_at(bytes: &[u8], start: usize, value: &[u8]) -> bool {
    let is_delimited = || {
        let neighbors = [bytes[..start].last(), bytes.get(start + value.len())];
        !neighbors.into_iter().flatten().any(u8::is_ascii_alphanumeric)
    };
    bytes[start..].starts_with(value) && (value.len() >= MIN_SUBSTRING_BYTES || is_delimited())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_canary_has_the_format_of_its_value_and_never_equals_it() {
        let canary = generate_canary("iban", "GB29-nwbk 60@é");
        let classify = |character: char| match character {
            '1'..='9' => '9',
            'A'..='Z' => 'A',
            'a'..='z' => 'a',
            other => other,
        };
        assert_eq!(String::from_iter(canary.chars().map(classify)), "AA99-aaaa 99@aa");
        assert_eq!(generate_canary("iban", "XY13-qrst 77@ü"), canary);
        for value in [canary.as_str(), "--", "1", "2", "3", "4", "5", "6", "7", "8", "9"] {
            assert_ne!(generate_canary("iban", value), value);
        }
    }

    #[test]
    fn a_short_value_is_replaced_only_as_a_whole_token() {
        let replacements = [("QX-5528", "AB-1234"), ("500", "777")].map(|(value, canary)| Replacement {
            name: String::new(),
            value: value.into(),
            canary: canary.into(),
        });
        let mut text = String::from("500 15000.00 (500) idQX-5528x 500");
        Canaries { replacements: replacements.into() }.replace_in_strings([&mut text]);
        assert_eq!(text, "777 15000.00 (777) idAB-1234x 777");
    }
}
