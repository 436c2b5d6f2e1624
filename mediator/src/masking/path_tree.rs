//! The paths of an output's values, and what the policy says of each.
//!
//! A segment is `*` unless the operator wrote it, so a path holds no outsider's text, and the items of an array share one.

use policy::{OutputRules, matches_path};

use super::node::escape_segment;
use crate::handle_store::HandleStore;

pub struct PathTree<'a> {
    origin: &'a str,
    rules: &'a OutputRules,
    /// The segments other than `*` of all declared paths.
    declared_segments: Vec<&'a str>,
    /// The root comes first.
    pub nodes: Vec<PathNode<'a>>,
}

pub struct PathNode<'a> {
    pointer: String,
    children: Vec<(String, usize)>,
    /// The store's index of `origin:pointer`.
    pub path: u32,
    pub is_item: bool,
    /// Present if `unmasked` lists the path.
    pub enum_values: Option<Vec<&'a str>>,
}

impl<'a> PathTree<'a> {
    pub fn new(origin: &'a str, rules: &'a OutputRules, store: &mut HandleStore) -> Self {
        let declared_segments =
            rules.list_paths().flat_map(|path| path.split('/').skip(1)).filter(|segment| *segment != "*").collect();
        let mut tree = Self { origin, rules, declared_segments, nodes: Vec::new() };
        tree.add_node(String::new(), store);
        tree
    }

    /// Whether the items of an array can have different paths.
    pub fn declares_index(&self) -> bool {
        self.declared_segments.iter().any(|segment| segment.parse::<usize>().is_ok())
    }

    /// `is_output_key` says that the policy lists `key`.
    pub fn find_child(&mut self, parent: usize, key: &str, is_output_key: bool, store: &mut HandleStore) -> usize {
        let escaped = escape_segment(key);
        let segment = if is_output_key || self.declared_segments.contains(&&*escaped) { &escaped } else { "*" };
        if let Some((_, child)) = self.nodes[parent].children.iter().find(|(name, _)| name == segment) {
            return *child;
        }
        let child = self.add_node(format!("{}/{segment}", self.nodes[parent].pointer), store);
        self.nodes[parent].children.push((segment.into(), child));
        child
    }

    fn add_node(&mut self, pointer: String, store: &mut HandleStore) -> usize {
        let unmasked =
            Vec::from_iter(self.rules.unmasked.iter().filter(|(pattern, _)| matches_path(pattern, &pointer)));
        self.nodes.push(PathNode {
            path: store.intern_path(format!("{}:{pointer}", self.origin)),
            is_item: self.rules.item_path.as_ref().is_some_and(|pattern| matches_path(pattern, &pointer)),
            enum_values: (!unmasked.is_empty())
                .then(|| unmasked.iter().flat_map(|(_, values)| values).map(String::as_str).collect()),
            children: Vec::new(),
            pointer,
        });
        self.nodes.len() - 1
    }
}
