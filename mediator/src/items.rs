//! A session's items, and the capacity that each has used.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use policy::Source;
use schemas::audit::ItemRecord;

#[derive(Default)]
pub struct ItemTable {
    /// By item.
    accounts: Vec<u32>,
    /// By a 128-bit hash of the server and the `item_id`. Its key is secret, so no outsider can make two ids collide.
    items_by_id: HashMap<[u64; 2], u32>,
    /// The account of each item of an output, in order. Two outputs whose hashes collide only share their capacity.
    accounts_by_output: HashMap<u64, Vec<u32>>,
    hasher: RandomState,
    /// By account.
    spent_bits: HashMap<u32, f64>,
    unlogged_items: Vec<ItemRecord>,
}

/// One output's position among its items.
pub struct OutputCursor {
    hash: u64,
    item_count: usize,
}

pub struct NewItem<'a> {
    /// It identifies the item on `server`.
    pub id: Option<String>,
    pub server: &'a str,
    pub is_public: bool,
    pub is_mixed: bool,
}

impl ItemTable {
    /// `origin` is a tool's name.
    pub fn start_output(&self, origin: &str, content: &str) -> OutputCursor {
        OutputCursor { hash: self.hasher.hash_one((origin, content)), item_count: 0 }
    }

    /// Returns the item that has this id, or a new one. A new one shares the account of its counterpart in any equal output.
    pub fn add_item(
        &mut self,
        cursor: &mut OutputCursor,
        NewItem { id, server, is_public, is_mixed }: NewItem<'_>,
    ) -> Source {
        let output_accounts = self.accounts_by_output.entry(cursor.hash).or_default();
        let new_item = self.accounts.len() as u32;
        let id_hash = id.as_ref().map(|id| [0_u8, 1].map(|half| self.hasher.hash_one((half, server, id))));
        let item = id_hash.map_or(new_item, |hash| *self.items_by_id.entry(hash).or_insert(new_item));
        if item == new_item {
            self.accounts.push(output_accounts.get(cursor.item_count).copied().unwrap_or(item));
            self.unlogged_items.push(ItemRecord { item, id, public: is_public, mixed: is_mixed });
        }
        let account = self.accounts[item as usize];
        if output_accounts.len() == cursor.item_count {
            output_accounts.push(account);
        }
        cursor.item_count += 1;
        Source { item, account, is_public, is_mixed }
    }

    pub fn charge_accounts(&mut self, charges: &BTreeMap<u32, f64>) {
        charges.iter().for_each(|(account, bits)| *self.spent_bits.entry(*account).or_default() += bits);
    }

    pub fn get_spent_bits(&self, account: u32) -> f64 {
        self.spent_bits.get(&account).copied().unwrap_or_default()
    }

    pub fn count_id_bytes(&self) -> usize {
        self.items_by_id.len() * size_of::<([u64; 2], u32)>()
    }

    pub fn take_unlogged_items(&mut self) -> Vec<ItemRecord> {
        std::mem::take(&mut self.unlogged_items)
    }
}
