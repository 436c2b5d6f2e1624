//! Substitutes the handles of a call in a session with a tag, and records each use for the table of calls.

use schemas::audit::{Derivation, Rule};
use schemas::exact_number::{is_json_number, protect_numbers};
use schemas::placeholder::{Placeholder, SessionTag, parse_whole_placeholder};
use serde_json::Value;

use crate::call_table::{PRIVATE_SOURCE, Role, Use, apply_call_table};
use crate::decision::{Arguments, SubstitutedHandles};
use crate::denial::{ApprovalReason, Denial};
use crate::links::decode_json_strings;
use crate::policy::Tool;
use crate::provenance::{HandleLookup, ValueKind, matches_path, to_comparison_key};
use crate::resolve::{check_handle_syntax, resolve_handle};
use crate::substitute::{Replacement, join_verbatim, substitute_text};

pub(crate) struct MaskedCall<'a> {
    tool: &'a Tool,
    handles: &'a dyn HandleLookup,
    tag: SessionTag,
    uses: Vec<Use<'a>>,
    /// Each with its argument.
    composed_texts: Vec<(String, String)>,
    /// Pairs of a private value's name and its argument, whose grants the caller must check.
    pub private_uses: Vec<(String, String)>,
    pub substituted: SubstitutedHandles,
}

impl<'a> MaskedCall<'a> {
    /// Substitutes each handle in `arguments` once.
    pub fn substitute_arguments(
        tool: &'a Tool,
        handles: &'a dyn HandleLookup,
        tag: SessionTag,
        arguments: &mut Arguments,
    ) -> Result<Self, Denial> {
        let (uses, composed_texts, private_uses, substituted) = Default::default();
        let mut call = Self { tool, handles, tag, uses, composed_texts, private_uses, substituted };
        for (argument, value) in arguments {
            call.substitute_value(argument, value, &tool.parameters["properties"][argument])?;
        }
        // An id or a cursor only selects what a read-only tool returns, and adds no text to it.
        for usage in call.uses.iter().filter(|usage| !(tool.is_read_only && usage.is_listed(tool))) {
            call.substituted
                .sources
                .extend(usage.candidates.iter().copied().filter(|sources| *sources != PRIVATE_SOURCE).flatten());
            call.substituted.has_generated |= usage.derivation == Derivation::Generated;
        }
        Ok(call)
    }

    pub fn apply_call_table(&self) -> Result<Rule, ApprovalReason> {
        apply_call_table(self.tool, &self.uses, &self.composed_texts)
    }

    fn substitute_value(&mut self, argument: &str, value: &mut Value, schema: &Value) -> Result<(), Denial> {
        match value {
            Value::Array(items) => {
                items.iter_mut().try_for_each(|item| self.substitute_value(argument, item, &schema["items"]))
            }
            Value::Object(fields) => fields.iter_mut().try_for_each(|(key, field)| {
                // Nothing is substituted in a key, so a handle there is as broken as a misspelt one.
                check_handle_syntax(&key.replace("}}", ""), self.tag)?;
                self.substitute_value(argument, field, &schema["properties"][key])
            }),
            Value::String(template) => {
                check_handle_syntax(template, self.tag)?;
                let use_count = self.uses.len();
                let result = match parse_whole_placeholder(template) {
                    Some(placeholder) => {
                        convert_to_declared_type(self.use_placeholder(argument, placeholder, true)?, schema)
                    }
                    None => substitute_text(template, &mut |placeholder| {
                        self.use_placeholder(argument, placeholder, false).map(Some)
                    })?
                    .into(),
                };
                match &self.uses[use_count..] {
                    [] => self.note_literal(argument, value),
                    [usage] if usage.is_whole && usage.derivation != Derivation::Generated => {}
                    _ if self.get_role(argument) == Role::Content => {
                        // The verbatim form is what a reader sees once any JSON around the handles is decoded.
                        let text = join_verbatim(template, &mut |placeholder| {
                            let Replacement { text, is_json } = self.resolve_placeholder(placeholder)?;
                            let text = if is_json { decode_json_strings(&text).into() } else { text };
                            Ok(Some(Replacement { text, is_json: false }))
                        })?;
                        self.composed_texts.push((argument.into(), text));
                    }
                    _ => {}
                }
                *value = result;
                Ok(())
            }
            _ => {
                self.note_literal(argument, value);
                Ok(())
            }
        }
    }

    fn resolve_placeholder(&self, placeholder: Placeholder<'_>) -> Result<Replacement<'a>, Denial> {
        if let Placeholder::Private(name) = placeholder
            && let Some(text) = self.handles.get_private_value(name)
        {
            return Ok(Replacement::from_text(text));
        }
        let resolved = resolve_handle(self.handles, placeholder)?;
        Ok(Replacement { text: resolved.text, is_json: resolved.kind == ValueKind::Json })
    }

    fn use_placeholder(
        &mut self,
        argument: &str,
        placeholder: Placeholder<'_>,
        is_whole: bool,
    ) -> Result<Replacement<'a>, Denial> {
        let replacement = self.resolve_placeholder(placeholder)?;
        let (index, derivation, path, sources, role) = if let Placeholder::Private(name) = placeholder {
            // No grant names such an argument, and the verdict of its `allow` would reveal part of the value.
            if self.get_role(argument) == Role::AllowedTarget {
                return Err(Denial::PrivateNotGranted { name: name.into(), argument: argument.into() });
            }
            self.private_uses.push((name.into(), argument.into()));
            (None, Derivation::Parsed, None, PRIVATE_SOURCE, Role::Content)
        } else if self.tool.is_trusted {
            return Err(Denial::HandleToTrustedServer { argument: argument.into() });
        } else {
            let resolved = resolve_handle(self.handles, placeholder)?;
            self.substituted.indices.insert(resolved.index);
            (
                Some(resolved.index),
                resolved.handle.derivation,
                resolved.handle.path,
                resolved.handle.sources,
                self.get_role(argument),
            )
        };
        self.uses.push(Use {
            argument: argument.into(),
            index,
            derivation,
            path,
            candidates: vec![sources],
            is_whole,
            role,
        });
        Ok(replacement)
    }

    /// In a target, a literal that repeats an answer from a wide field counts as a quoted handle, unless the planner was
    /// also shown it unmasked at a path that `target_sources` lists.
    fn note_literal(&mut self, argument: &str, value: &Value) {
        let role = self.get_role(argument);
        let Some(key) = to_comparison_key(value).filter(|_| role != Role::Content) else { return };
        let (candidates, paths) = (self.handles.find_answers(&key), self.handles.find_unmasked_paths(&key));
        let mut entries = self.tool.target_sources.get(argument).into_iter().flatten();
        if !candidates.is_empty() && !entries.any(|entry| paths.iter().any(|path| matches_path(entry, path))) {
            let (index, path) = (None, None);
            self.uses.push(Use {
                argument: argument.into(),
                index,
                derivation: Derivation::Quoted,
                path,
                candidates,
                is_whole: true,
                role,
            });
        }
    }

    /// The caller denies a call unless each `allow` list covers its argument.
    fn get_role(&self, argument: &str) -> Role {
        if self.tool.quote_arguments.iter().any(|name| name == argument) {
            Role::Content
        } else if self.tool.allow_lists.contains_key(argument) {
            Role::AllowedTarget
        } else {
            Role::Target
        }
    }
}

/// A whole handle keeps its JSON type, unless `schema` declares only a string for it, or a number and the text is one.
fn convert_to_declared_type(Replacement { text, is_json }: Replacement<'_>, schema: &Value) -> Value {
    let type_names: &[&str] = match text.trim_start().as_bytes().first() {
        Some(b'{') => &["object"],
        Some(b'[') => &["array"],
        Some(b't' | b'f') => &["boolean"],
        Some(b'n') => &["null"],
        _ => &["integer", "number"],
    };
    let declares_own_type = type_names.iter().any(|name| declares_type(schema, name));
    let as_json = if is_json {
        declares_own_type || !declares_type(schema, "string")
    } else {
        declares_own_type && !declares_type(schema, "string") && is_json_number(&text)
    };
    as_json.then(|| serde_json::from_str(&protect_numbers(&text)).ok()).flatten().unwrap_or_else(|| text.into())
}

fn declares_type(schema: &Value, name: &str) -> bool {
    let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    schema["type"] == name
        || list("type").any(|entry| entry == name)
        || list("anyOf").chain(list("oneOf")).any(|branch| declares_type(branch, name))
}
