//! The values that an argument may have.

use schemas::exact_number::{get_protected_number, is_json_number};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::TaskProblem;
use crate::normalize::{is_url_within, normalize_path, parse_address, parse_destination};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum AllowList {
    /// Normalized by [`parse_destination`].
    Urls(Vec<Value>),
    /// Compared exactly.
    Values(Vec<Value>),
    /// With `[query]`.
    Patterns(Vec<AllowPattern>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum AllowPattern {
    Value(Value),
    /// Normalized, with its final slash.
    Directory(String),
    UrlPrefix(String),
    /// In lower case, with its `@`.
    MailDomain(String),
    Range {
        min: f64,
        max: f64,
    },
}

impl AllowList {
    /// Returns `value` in the form in which it is allowed. With patterns, an array is allowed if each element is.
    pub(crate) fn cover_value(&self, value: &Value) -> Option<Value> {
        match self {
            Self::Urls(urls) => {
                Some(parse_destination(value.as_str()?)?.as_str().into()).filter(|url| urls.contains(url))
            }
            Self::Values(values) => values.iter().find(|entry| *entry == value).cloned(),
            Self::Patterns(patterns) => patterns
                .iter()
                .find_map(|pattern| pattern.cover_value(value))
                .or_else(|| value.as_array()?.iter().map(|element| self.cover_value(element)).collect()),
        }
    }
}

impl AllowPattern {
    pub(crate) fn parse(entry: &Value) -> Result<Self, TaskProblem> {
        let invalid = || TaskProblem::InvalidAllowEntry(entry.to_string());
        Ok(match entry {
            Value::String(text) if text.starts_with("*@") || text.ends_with("/*") => return Err(invalid()),
            Value::String(text) if text.ends_with('/') && text.contains("://") => {
                Self::UrlPrefix(parse_destination(text).ok_or_else(invalid)?.into())
            }
            Value::String(text) if text.ends_with('/') => {
                Self::Directory(format!("{}/", normalize_path(text).ok_or_else(invalid)?.trim_end_matches('/')))
            }
            Value::String(text) if text.starts_with('@') && parse_address(&format!("a{text}")).is_some() => {
                Self::MailDomain(text.to_lowercase())
            }
            Value::Object(bounds) if bounds.contains_key("min") || bounds.contains_key("max") => {
                let get_bound =
                    |name, default| bounds.get(name).map_or(Some(default), Value::as_f64).ok_or_else(invalid);
                let (min, max) = (get_bound("min", f64::MIN)?, get_bound("max", f64::MAX)?);
                if min > max || bounds.keys().any(|key| key != "min" && key != "max") {
                    return Err(invalid());
                }
                Self::Range { min, max }
            }
            _ => Self::Value(entry.clone()),
        })
    }

    fn cover_value(&self, value: &Value) -> Option<Value> {
        match self {
            Self::Value(entry) => {
                (entry == value || is_same_name(entry.as_str()?, value.as_str()?)).then(|| entry.clone())
            }
            Self::Directory(directory) => {
                let path = normalize_path(value.as_str()?)?;
                // `./` normalizes to no prefix at all, so it covers each relative path that stays below it.
                let is_within = match directory.as_str() {
                    "./" => !path.starts_with(['/', '~']) && path.split('/').next() != Some(".."),
                    _ => format!("{path}/").strip_prefix(directory).is_some_and(|rest| !rest.starts_with("../")),
                };
                is_within.then(|| path.into())
            }
            Self::UrlPrefix(prefix) => {
                let (url, prefix) = (parse_destination(value.as_str()?)?, parse_destination(prefix)?);
                is_url_within(&url, &prefix).then(|| url.as_str().into())
            }
            Self::MailDomain(domain) => {
                parse_address(value.as_str()?).filter(|address| address.ends_with(domain)).map(Value::from)
            }
            Self::Range { min, max } => {
                // A tool may take an amount as text.
                let digits = get_protected_number(value).or(value.as_str().filter(|text| is_json_number(text)));
                let number = digits.map_or(value.as_f64(), |digits| digits.parse().ok())?;
                (*min..=*max).contains(&number).then(|| value.clone())
            }
        }
    }
}

/// Whether `text` is another spelling of the address or the absolute path `entry`.
fn is_same_name(entry: &str, text: &str) -> bool {
    let is_same =
        |normalize: fn(&str) -> Option<String>| normalize(entry).is_some_and(|entry| normalize(text) == Some(entry));
    if entry.starts_with('/') { is_same(normalize_path) } else { is_same(parse_address) }
}
