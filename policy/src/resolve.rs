//! From a placeholder in a session with a tag to its handle and its text.

use std::borrow::Cow;
use std::convert::Infallible;

use schemas::placeholder::{Accessor, Placeholder, SessionTag, replace_placeholders};

use crate::denial::Denial;
use crate::normalize::{get_basename, parse_address};
use crate::provenance::{Handle, HandleLookup, ValueKind};

/// A handle, and its value after any accessor.
pub struct ResolvedHandle<'a> {
    pub index: u32,
    pub handle: Handle<'a>,
    pub text: Cow<'a, str>,
    pub kind: ValueKind,
}

/// Denies a placeholder that is stale, forged or of another kind.
pub fn resolve_handle<'a>(
    handles: &'a dyn HandleLookup,
    placeholder: Placeholder<'_>,
) -> Result<ResolvedHandle<'a>, Denial> {
    let unknown = || Denial::UnknownHandle { placeholder: placeholder.to_string() };
    let (index, accessor) = match (placeholder, handles.get_tag()) {
        (Placeholder::Quote(index), None) => (index, None),
        (Placeholder::Handle { tag, index, accessor }, Some(session_tag)) if tag == session_tag => (index, accessor),
        _ => return Err(unknown()),
    };
    let handle = handles.get_handle(index).ok_or_else(unknown)?;
    let text = match accessor {
        None => return Ok(ResolvedHandle { index, handle, text: handle.text.into(), kind: handle.kind }),
        Some(_) if handle.kind != ValueKind::Text => None,
        Some(Accessor::Address) => parse_address(handle.text).map(Cow::from),
        Some(Accessor::Basename) => get_basename(handle.text).map(Cow::from),
    };
    let text = text.ok_or_else(|| Denial::AccessorFailed { placeholder: placeholder.to_string() })?;
    Ok(ResolvedHandle { index, handle, text, kind: ValueKind::Text })
}

/// Denies text that was meant as a handle and is not one. Sent as it stands, it would silently lose the value.
pub(crate) fn check_handle_syntax(text: &str, tag: SessionTag) -> Result<(), Denial> {
    let Ok(remainder) = replace_placeholders(text, |_| Ok::<_, Infallible>(Some(" ".into())));
    let mut fragments = remainder.split("{{").skip(1).map(|fragment| fragment.trim_start_matches(['{', ' ']));
    let has_prefix = fragments.any(|fragment| fragment.starts_with("h:") || fragment.starts_with("H:"));
    if has_prefix || remainder.contains(&format!("h:{}:", tag.as_str())) {
        Err(Denial::MalformedHandle)
    } else {
        Ok(())
    }
}
