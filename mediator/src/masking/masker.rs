//! Replaces each value of one output with a handle, and gives each handle its item.

use std::borrow::Cow;
use std::collections::HashSet;

use indexmap::IndexSet;
use policy::{
    Arguments, AuthorizedCall, ItemIdPart, OutputRules, Provider, Source, SubstitutedHandles, ValueKind,
    to_comparison_key,
};
use schemas::audit::Derivation;
use schemas::exact_number::serialize_exactly;
use schemas::masked::{MaskedOutput, MaskedValue, Scalar};
use serde_json::Value;

use super::error::{DivisionError, MAX_VALUE_COUNT};
use super::node::Node;
use super::path_tree::PathTree;
use crate::handle_store::{HandleStore, Provenance, SourceList, StoreFull};
use crate::items::{NewItem, OutputCursor};

/// A deeper array or object is one handle. Each level parses its JSON again, so this also bounds the time.
const MAX_DEPTH: usize = 24;
/// An unmasked value counts as one more value for each so many bytes.
const BYTES_PER_VALUE: usize = 16;
/// The log repeats a handle's sources, so it counts as one more value for each so many of them.
const SOURCES_PER_VALUE: usize = 64;

/// The call that an output belongs to.
#[derive(Clone, Copy)]
pub struct OutputOrigin<'a> {
    /// The tool's name, which starts each path.
    pub name: &'a str,
    /// The scope of `item_id`.
    pub server: &'a str,
    pub rules: &'a OutputRules,
    pub arguments: &'a Arguments,
    pub inputs: &'a SubstitutedHandles,
}

impl<'a> OutputOrigin<'a> {
    pub fn from_call(call: &'a AuthorizedCall<'_>) -> Self {
        let tool = call.get_tool();
        let server = if let Provider::Mcp { server, .. } = &tool.provider { server } else { "" };
        Self {
            name: &tool.spec.name,
            server,
            rules: &tool.output,
            arguments: call.get_arguments(),
            inputs: call.get_handles(),
        }
    }
}

pub struct Masker<'a> {
    origin: OutputOrigin<'a>,
    store: &'a mut HandleStore,
    cursor: OutputCursor,
    paths: PathTree<'a>,
    /// The output keys, and then the pinned enum values.
    words: IndexSet<&'a str>,
    mixed_sources: Option<SourceList>,
    seen_items: HashSet<u32>,
    /// Comparison keys, each with its path.
    unmasked_values: Vec<(String, u32)>,
    value_count: usize,
}

/// Where a value lies.
#[derive(Clone, Copy)]
struct Position {
    node: usize,
    depth: usize,
    /// `None` outside `item_path`.
    sources: Option<SourceList>,
}

impl<'a> Masker<'a> {
    /// `content` is the whole output.
    pub fn new(store: &'a mut HandleStore, origin: OutputOrigin<'a>, content: &str) -> Self {
        let words = origin.rules.keys.iter().chain(origin.rules.unmasked.iter().flat_map(|(_, values)| values));
        Self {
            cursor: store.items.start_output(origin.name, content),
            paths: PathTree::new(origin.name, origin.rules, store),
            words: words.map(String::as_str).collect(),
            mixed_sources: None,
            seen_items: HashSet::new(),
            unmasked_values: Vec::new(),
            value_count: 0,
            origin,
            store,
        }
    }

    /// After an error, the store has none of the output's handles.
    pub fn mask_tree(mut self, root: Node<'_>) -> Result<MaskedOutput, DivisionError> {
        let checkpoint = self.store.create_checkpoint();
        let result = self.mask_node(root, Position { node: 0, depth: 0, sources: None });
        // Items and unmasked values take room even if the output has no handle.
        let result = result.and_then(|value| Ok(self.store.check_room(0, 0).map(|()| value)?));
        let value = result.inspect_err(|_| self.store.roll_back(&checkpoint))?;
        self.unmasked_values.into_iter().for_each(|(key, path)| self.store.record_unmasked(key, path));
        Ok(MaskedOutput { words: self.words.into_iter().map(String::from).collect(), value })
    }

    /// Makes the output one handle. Without a `root`, it lacks the declared form, and so is a mixed item at no path.
    pub fn mask_whole(mut self, text: &str, kind: ValueKind, root: Option<&Node<'_>>) -> Result<u32, StoreFull> {
        let sources = root.filter(|_| self.paths.nodes[0].is_item).and_then(|root| self.add_item(root).ok());
        self.add_handle(text, kind, sources, root.map(|_| self.paths.nodes[0].path))
    }

    fn mask_node(&mut self, node: Node<'_>, mut position: Position) -> Result<MaskedValue, DivisionError> {
        self.count_values(1 + self.origin.inputs.sources.len() / SOURCES_PER_VALUE)?;
        let is_string = matches!(node, Node::Json(raw) if raw.get().starts_with('"'));
        let node = if position.depth < MAX_DEPTH || is_string { node.expand_level()? } else { node };
        if self.paths.nodes[position.node].is_item {
            position.sources = Some(self.add_item(&node)?);
        }
        match node {
            Node::Text(text) => self.mask_scalar(&text, ValueKind::Text, position),
            Node::Json(raw) => self.mask_scalar(raw.get(), ValueKind::Json, position),
            Node::Array(items) => {
                let shared_position = (!self.paths.declares_index()).then(|| self.enter_child(position, "*", false));
                let items = items.into_iter().enumerate().map(|(index, item)| {
                    let item_position =
                        shared_position.unwrap_or_else(|| self.enter_child(position, &index.to_string(), false));
                    self.mask_node(item, item_position)
                });
                items.collect::<Result<_, _>>().map(MaskedValue::Array)
            }
            Node::Object(members) => self.mask_object(members, position),
        }
    }

    /// Declared keys come in the policy's order, so that the server's order tells the planner nothing.
    fn mask_object(
        &mut self,
        members: Vec<(Cow<'_, str>, Node<'_>)>,
        position: Position,
    ) -> Result<MaskedValue, DivisionError> {
        let keys = &self.origin.rules.keys;
        let mut members = Vec::from_iter(
            members.into_iter().map(|(key, node)| (keys.iter().position(|word| *word == key), key, node)),
        );
        members.sort_by_key(|(word, ..)| word.unwrap_or(usize::MAX));
        let (mut fields, mut entries, mut undeclared_keys) =
            (Vec::with_capacity(members.len()), Vec::new(), HashSet::new());
        for (word, key, node) in members {
            let child = self.enter_child(position, &key, word.is_some());
            // A repeated key suggests that the server splices an outsider's text into its JSON.
            if let Some(word) = word.map(|word| word as u32) {
                fields
                    .last()
                    .is_none_or(|(previous, _)| *previous != word)
                    .ok_or(DivisionError::Irregular("an object has a key twice"))?;
                fields.push((word, self.mask_node(node, child)?));
            } else {
                self.count_values(1)?;
                entries.push((
                    self.add_handle(&key, ValueKind::Text, position.sources, None)?,
                    self.mask_node(node, child)?,
                ));
                undeclared_keys.insert(key).ok_or(DivisionError::Irregular("an object has a key twice"))?;
            }
        }
        Ok(MaskedValue::Object { fields, entries })
    }

    fn mask_scalar(&mut self, text: &str, kind: ValueKind, position: Position) -> Result<MaskedValue, DivisionError> {
        let node = &self.paths.nodes[position.node];
        let path = node.path;
        let unmasked = node.enum_values.as_ref().and_then(|enum_values| match kind {
            ValueKind::Text if enum_values.contains(&text) => {
                Some(MaskedValue::Word(self.words.get_index_of(text)? as u32))
            }
            ValueKind::Text => Scalar::try_from(Value::from(text).to_string()).ok().map(MaskedValue::Scalar),
            _ => Scalar::try_from(text.to_owned()).ok().map(MaskedValue::Scalar),
        });
        let Some(value) = unmasked else {
            return Ok(MaskedValue::Handle(self.add_handle(text, kind, position.sources, Some(path))?));
        };
        self.count_values(text.len() / BYTES_PER_VALUE)?;
        self.unmasked_values.extend(to_comparison_key(&text.into()).map(|key| (key, path)));
        Ok(value)
    }

    fn enter_child(&mut self, parent: Position, key: &str, is_output_key: bool) -> Position {
        Position {
            node: self.paths.find_child(parent.node, key, is_output_key, self.store),
            depth: parent.depth + 1,
            ..parent
        }
    }

    fn count_values(&mut self, count: usize) -> Result<(), DivisionError> {
        self.value_count += count;
        (self.value_count <= MAX_VALUE_COUNT).ok_or(DivisionError::TooManyValues)
    }

    fn add_handle(
        &mut self,
        text: &str,
        kind: ValueKind,
        sources: Option<SourceList>,
        path: Option<u32>,
    ) -> Result<u32, StoreFull> {
        let sources = sources.or(self.mixed_sources).unwrap_or_else(|| {
            let sources = self.add_sources(None, true).1;
            *self.mixed_sources.insert(sources)
        });
        let derivation = if self.origin.inputs.has_generated { Derivation::Generated } else { Derivation::Parsed };
        self.store.add_value(text, kind, Provenance { derivation, sources, path })
    }

    /// An id that occurs twice in one output may have been forged by one of the two items.
    fn add_item(&mut self, item: &Node<'_>) -> Result<SourceList, DivisionError> {
        let id = self.compute_item_id(item);
        let has_id = id.is_some();
        let (source, sources) = self.add_sources(id, false);
        (!has_id || self.seen_items.insert(source.item))
            .ok_or(DivisionError::Irregular("two items have the same `item_id`"))
            .map(|()| sources)
    }

    fn add_sources(&mut self, id: Option<String>, is_mixed: bool) -> (Source, SourceList) {
        let OutputOrigin { server, rules, inputs, .. } = self.origin;
        let own =
            self.store.items.add_item(&mut self.cursor, NewItem { id, server, is_public: rules.is_public, is_mixed });
        (
            own,
            self.store
                .add_sources([own].into_iter().chain(inputs.sources.iter().copied().filter(|source| *source != own))),
        )
    }

    /// A JSON array of strings, so that the number 17 in a list and the argument "17" of a fetch are one id.
    fn compute_item_id(&self, item: &Node<'_>) -> Option<String> {
        let parts = self.origin.rules.item_id.iter().map(|part| {
            let text = match part {
                ItemIdPart::Literal(text) => text.clone(),
                ItemIdPart::Path(pointer) => item.find_scalar(pointer)?,
                ItemIdPart::Argument(name) => {
                    let json = serialize_exactly(self.origin.arguments.get(name).filter(|value| !value.is_null())?);
                    serde_json::from_str(&json).unwrap_or(json)
                }
            };
            Some(text).filter(|text| !text.is_empty())
        });
        parts.collect::<Option<Vec<_>>>().filter(|parts| !parts.is_empty()).map(|parts| Value::from(parts).to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::handle_store::tests::{create_store, fill_store};

    #[test]
    fn a_full_store_rejects_an_output_that_has_items_and_no_handle() {
        let rules = OutputRules { item_path: Some("/*".into()), ..OutputRules::default() };
        let origin = OutputOrigin {
            name: "list",
            server: "",
            rules: &rules,
            arguments: &Default::default(),
            inputs: &Default::default(),
        };
        let mask = |store: &mut HandleStore| {
            Masker::new(store, origin, "").mask_tree(Node::Array(vec![Node::Array(Vec::new())]))
        };
        let mut store = create_store();
        assert!(mask(&mut store).is_ok());
        fill_store(&mut store);
        assert!(matches!(mask(&mut store), Err(DivisionError::StoreFull)));
    }
}
