//! Selects records for a sweep: all of them, or a pairwise cover.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::record::ValueBuilder;
use super::shape::{Node, Shape, push_index};
use super::{Record, date};

/// The limit for pairwise coverage, since the number of pairs is quadratic in the number of values.
const MAX_PAIRED_VALUES: usize = 1024;
/// The number of array items after the prefix that are covered. Later items have the same node, and get hashed levels.
const COVERED_ITEM_COUNT: usize = 3;

/// A deterministic list of distinct records of one contract.
#[derive(Clone, Debug)]
pub struct Cover {
    /// Whether `records` contains every record of the contract.
    pub exhaustive: bool,
    /// Whether every pair of selected values occurs in some record. If not, each value still occurs.
    pub pairwise: bool,
    pub records: Vec<Record>,
}

impl Cover {
    pub(super) fn new(root: &Node, limit: usize) -> Self {
        let exhaustive = root.count_values() <= limit.into();
        let (rows, pairwise) =
            if exhaustive { (enumerate_rows(root), true) } else { Factors::from_root(root).build_rows() };
        let encode_row = |row: Vec<Choice>| {
            let mut bytes = Vec::new();
            row.iter().for_each(|choice| push_index(&mut bytes, choice.index, choice.radix));
            bytes.resize(root.width, 0);
            Record(bytes)
        };
        Self { exhaustive, pairwise, records: rows.into_iter().map(encode_row).collect() }
    }
}

#[derive(Clone, Copy)]
struct Choice {
    index: u128,
    radix: u128,
}

/// Enumerates every row as a mixed-radix counter in which later radices depend on earlier digits.
fn enumerate_rows(root: &Node) -> Vec<Vec<Choice>> {
    let (mut rows, mut row) = (Vec::new(), Vec::new());
    loop {
        let mut position = 0;
        let mut next_index = |radix| {
            if position == row.len() {
                row.push(Choice { index: 0, radix });
            }
            position += 1;
            Ok(row[position - 1].index)
        };
        ValueBuilder { visit_value: &mut |_, _| {}, next_index: &mut next_index, render_quote: &mut |_| ().into() }
            .build_value(root, 0, "")
            .expect("each index is in range");
        rows.push(row.clone());
        while row.pop_if(|last| last.index + 1 == last.radix).is_some() {}
        let Some(last) = row.last_mut() else { return rows };
        last.index += 1;
    }
}

/// One choice in a record, which may be conditional on an earlier one.
struct Factor {
    radix: u128,
    /// The selected indices, in ascending order.
    levels: Vec<u128>,
    condition: Condition,
    /// The index of its first level in `Factors::values`, if this factor must be covered.
    first_value_index: Option<usize>,
}

/// The earlier factor, and the range of its levels, for which a choice is present in the record.
type Condition = Option<(usize, Range<usize>)>;

/// The factors of a contract, in encoding order.
#[derive(Default)]
struct Factors {
    factors: Vec<Factor>,
    /// Each (factor, level) to be covered.
    values: Vec<(usize, usize)>,
}

impl Factors {
    fn from_root(root: &Node) -> Self {
        let mut factors = Self::default();
        factors.add_node(root, None, true);
        factors
    }

    fn push_factor(&mut self, radix: u128, levels: Vec<u128>, condition: Condition, must_cover: bool) -> usize {
        let first_value_index = (must_cover && radix > 1).then_some(self.values.len());
        if first_value_index.is_some() {
            self.values.extend((0..levels.len()).map(|level| (self.factors.len(), level)));
        }
        self.factors.push(Factor { radix, levels, condition, first_value_index });
        self.factors.len() - 1
    }

    fn add_node(&mut self, node: &Node, condition: Condition, must_cover: bool) {
        let node_factor = self.push_factor(
            node.shape.get_radix(),
            select_levels(&node.shape, must_cover),
            condition.clone(),
            must_cover,
        );
        match &node.shape {
            Shape::Object(properties) => {
                for property in properties {
                    let radix = property.get_radix();
                    let presence = self.push_factor(radix, (0..radix).collect(), condition.clone(), must_cover);
                    self.add_node(&property.node, Some((presence, radix as usize - 1..radix as usize)), must_cover);
                }
            }
            Shape::Union(branches) => {
                for (level, branch) in branches.iter().enumerate() {
                    self.add_node(branch, Some((node_factor, level..level + 1)), must_cover);
                }
            }
            Shape::Array(array) => {
                for (index, item) in array.iter_items().enumerate() {
                    let lengths = &self.factors[node_factor].levels;
                    let longer_levels = lengths
                        .partition_point(|&length_index| array.min + length_index as usize <= index)
                        ..lengths.len();
                    self.add_node(
                        item,
                        Some((node_factor, longer_levels)),
                        must_cover && index < array.prefix.len() + COVERED_ITEM_COUNT,
                    );
                }
            }
            _ => {}
        }
    }

    /// Greedy algorithm: each row starts from an uncovered pair and covers as many other pairs as possible. Also
    /// returns whether the cover is pairwise.
    fn build_rows(&self) -> (Vec<Vec<Choice>>, bool) {
        let value_count = self.values.len();
        let mut coverage = Coverage::new(value_count);
        let mut rows = Vec::new();
        for a in 0..value_count {
            for b in if coverage.pairwise { a..value_count } else { a..a + 1 } {
                if !coverage.is_covered(a, b) {
                    rows.extend(
                        self.find_allowed_levels([a, b])
                            .map(|allowed| self.build_row(&allowed, rows.len(), &mut coverage)),
                    );
                }
            }
        }
        if rows.is_empty() {
            rows.push(Vec::new());
        }
        (rows, coverage.pairwise)
    }

    /// Returns the levels that each factor may take in a record with both `values`, or `None` if there is no such
    /// record.
    fn find_allowed_levels(&self, values: [usize; 2]) -> Option<Vec<Range<usize>>> {
        let mut constrained = BTreeMap::new();
        for (factor, level) in values.map(|value| self.values[value]) {
            let mut condition = Some((factor, level..level + 1));
            while let Some((factor, levels)) = condition {
                let allowed = constrained.entry(factor).or_insert(levels.clone());
                *allowed = allowed.start.max(levels.start)..allowed.end.min(levels.end);
                if allowed.start >= allowed.end {
                    return None;
                }
                condition = self.factors[factor].condition.clone();
            }
        }
        let allowed = self.factors.iter().enumerate();
        Some(allowed.map(|(index, factor)| constrained.remove(&index).unwrap_or(0..factor.levels.len())).collect())
    }

    fn build_row(&self, allowed: &[Range<usize>], row_index: usize, coverage: &mut Coverage) -> Vec<Choice> {
        let pinned = self.factors.iter().zip(allowed).filter(|(_, allowed)| allowed.len() == 1);
        let mut row_values: Vec<_> =
            pinned.filter_map(|(factor, allowed)| Some(factor.first_value_index? + allowed.start)).collect();
        let (mut row, mut chosen) = (Vec::new(), Vec::<Option<usize>>::new());
        for (factor, allowed) in self.factors.iter().zip(allowed) {
            let is_satisfied =
                |(earlier, levels): &(usize, Range<_>)| chosen[*earlier].is_some_and(|level| levels.contains(&level));
            if !factor.condition.as_ref().is_none_or(is_satisfied) {
                chosen.push(None);
                continue;
            }
            let mut level = allowed.start + hash_position(row_index, chosen.len()) % allowed.len();
            if let Some(first_value_index) = factor.first_value_index.filter(|_| allowed.len() > 1) {
                let rank_level = |&candidate: &usize| {
                    (coverage.count_new_pairs(first_value_index + candidate, &row_values), candidate == level)
                };
                level = allowed.clone().max_by_key(rank_level).unwrap_or(level);
                row_values.push(first_value_index + level);
            }
            chosen.push(Some(level));
            row.push(Choice { index: factor.levels[level], radix: factor.radix });
        }
        coverage.mark_covered(&row_values);
        row
    }
}

/// A hash for breaking ties. Round-robin would correlate adjacent factors, and need many more rows to cover their
/// pairs.
fn hash_position(row: usize, factor: usize) -> usize {
    let mix_bits = |bits: u64| (bits ^ bits >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mix_bits(mix_bits(row as u64 + 1) ^ factor as u64) >> 40) as usize
}

/// The pairs of values that have occurred in one row. The pair (a, a) is covered once `a` occurs.
struct Coverage {
    pairwise: bool,
    value_count: usize,
    is_pair_covered: Vec<bool>,
}

impl Coverage {
    fn new(value_count: usize) -> Self {
        let pairwise = value_count <= MAX_PAIRED_VALUES;
        Self {
            pairwise,
            value_count,
            is_pair_covered: vec![false; if pairwise { value_count * value_count } else { value_count }],
        }
    }

    fn get_cell_index(&self, a: usize, b: usize) -> usize {
        if self.pairwise { a * self.value_count + b } else { a }
    }

    fn is_covered(&self, a: usize, b: usize) -> bool {
        self.is_pair_covered[self.get_cell_index(a, b)]
    }

    fn select_partners<'a>(&self, row_values: &'a [usize]) -> &'a [usize] {
        if self.pairwise { row_values } else { &[] }
    }

    fn count_new_pairs(&self, value: usize, row_values: &[usize]) -> usize {
        self.select_partners(row_values).iter().chain([&value]).filter(|&&other| !self.is_covered(value, other)).count()
    }

    fn mark_covered(&mut self, row_values: &[usize]) {
        for a in row_values {
            for b in self.select_partners(row_values).iter().chain([a]) {
                let cell_index = self.get_cell_index(*a, *b);
                self.is_pair_covered[cell_index] = true;
            }
        }
    }
}

fn select_levels(shape: &Shape, must_cover: bool) -> Vec<u128> {
    let last = shape.get_radix() - 1;
    let special_indices = match shape {
        Shape::Union(_) => return (0..=last).collect(),
        Shape::Enum(_) if must_cover => return (0..=last).collect(),
        // Zero and its neighbours.
        Shape::Number(range) => {
            (-1..=1).filter_map(|multiple| u128::try_from(multiple - range.first / range.step).ok()).collect()
        }
        Shape::Date => ["1970-01-01", "2000-02-29"].into_iter().filter_map(date::parse_day_index).collect(),
        _ => Vec::new(),
    };
    let boundaries = [0, 1, last / 2, last.saturating_sub(1), last].into_iter().chain(special_indices);
    boundaries.filter(|&index| index <= last).collect::<BTreeSet<_>>().into_iter().collect()
}
