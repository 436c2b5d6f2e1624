//! shard.json.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Shard `index` of `count`, from 1. It has every `count`th entry of the shuffled schedule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    pub(crate) index: usize,
    pub(crate) count: usize,
}

/// Binds a shard's signature to one registration.
#[derive(Serialize, Deserialize)]
pub struct ShardLabel {
    pub registration: String,
    pub shard: Shard,
}

#[derive(Debug, thiserror::Error)]
#[error("write I/N, such as 2/8, with I from 1 to N, and N at most {}", Shard::MAX_COUNT)]
pub struct ParseShardError;

impl Shard {
    pub const MAX_COUNT: usize = 10_000;

    pub(crate) fn list_all(count: usize) -> Vec<Self> {
        (1..=count).map(|index| Self { index, count }).collect()
    }

    pub(crate) fn has_position(self, position: usize) -> bool {
        position % self.count + 1 == self.index
    }
}

impl FromStr for Shard {
    type Err = ParseShardError;

    fn from_str(text: &str) -> Result<Self, ParseShardError> {
        let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let valid = numbers.filter(|(index, count)| (1..=*count).contains(index) && *count <= Self::MAX_COUNT);
        valid.map(|(index, count)| Self { index, count }).ok_or(ParseShardError)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
}
