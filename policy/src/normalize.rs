//! The canonical forms of URLs, mail addresses and paths. What is checked in such a form is also sent in it.

use email_address::EmailAddress;
use path_clean::PathClean;
use url::Url;

/// Parses an HTTP URL without credentials, and drops its fragment. The scheme defaults to `https`.
pub fn parse_destination(text: &str) -> Option<Url> {
    let text = text.trim();
    let mut url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("https://{text}")) }.ok()?;
    url.set_fragment(None);
    (matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()).then_some(url)
}

/// Whether `url` is `prefix` or lies below it. A server may decode an encoded slash, so a path with one lies nowhere.
pub(crate) fn is_url_within(url: &Url, prefix: &Url) -> bool {
    let has_encoded_separator = ["%2f", "%5c"].iter().any(|code| url.path().to_ascii_lowercase().contains(code));
    let rest = url.as_str().strip_prefix(prefix.as_str()).filter(|_| !has_encoded_separator);
    rest.is_some_and(|rest| rest.is_empty() || prefix.as_str().ends_with('/') || rest.starts_with(['/', '?']))
}

/// Returns the one address in `ann@x`, `<ann@x>` or `Ann <ann@x>`, with its domain in lower case.
pub(crate) fn parse_address(text: &str) -> Option<String> {
    let unbracketed = text.trim().strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    let address: EmailAddress = unbracketed.unwrap_or(text.trim()).parse().ok()?;
    // Mail servers route on these characters, and a quoted local part can hold a second address.
    let is_plain = !address.local_part().contains(['"', '%', '!']) && !text.contains(char::is_control);
    is_plain.then(|| format!("{}@{}", address.local_part(), address.domain().to_lowercase()))
}

/// Resolves `.`, `..` and repeated slashes. A server may take a backslash for a separator, so a path with one has no form.
pub(crate) fn normalize_path(text: &str) -> Option<String> {
    let is_plain = !text.contains(|character: char| character == '\\' || character.is_control());
    is_plain.then(|| std::path::Path::new(text).clean().to_string_lossy().into_owned())
}

/// The last component of a path, unless it names a directory above.
pub(crate) fn get_basename(text: &str) -> Option<&str> {
    text.rsplit(['/', '\\']).find(|name| !name.is_empty()).filter(|name| !matches!(*name, "." | ".."))
}
