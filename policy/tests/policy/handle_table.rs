//! A session's handles as a plain table, in place of the mediator's store.

use arrowslit_policy::{Handle, HandleLookup, Source};
use schemas::placeholder::SessionTag;

pub const KEY: &str = "hunter-7391";

#[derive(Default)]
pub struct HandleTable {
    pub tag: Option<SessionTag>,
    /// By index.
    pub handles: Vec<Handle<'static>>,
    /// Pairs of a comparison key and the sources of an answer from a wide field.
    pub answers: Vec<(&'static str, &'static [Source])>,
    /// Pairs of a comparison key and the path at which the planner was shown it.
    pub unmasked_values: Vec<(&'static str, &'static str)>,
    /// Pairs of an account and its spent bits.
    pub spent_bits: Vec<(u32, f64)>,
}

fn select_values<K: PartialEq, V: Copy>(pairs: &[(K, V)], key: K) -> Vec<V> {
    pairs.iter().filter(|pair| pair.0 == key).map(|pair| pair.1).collect()
}

impl HandleLookup for HandleTable {
    fn get_tag(&self) -> Option<SessionTag> {
        self.tag
    }

    fn get_private_value(&self, name: &str) -> Option<&str> {
        select_values(&[("key", KEY), ("pin", "p\"4")], name).pop()
    }

    fn get_handle(&self, index: u32) -> Option<Handle<'_>> {
        self.handles.get(index as usize).copied()
    }

    fn find_answers(&self, key: &str) -> Vec<&[Source]> {
        select_values(&self.answers, key)
    }

    fn find_unmasked_paths(&self, key: &str) -> Vec<&str> {
        select_values(&self.unmasked_values, key)
    }

    fn get_spent_bits(&self, account: u32) -> f64 {
        select_values(&self.spent_bits, account).iter().sum()
    }
}
