//! Groups of equal results, and their counts by cluster.

use std::collections::BTreeMap;

use crate::statistics::EventCount;
use crate::stored::ResultRow;

/// A result without its id and cost, and the number of observations with that result.
pub(super) type Group = (ResultRow, u64);

/// Counts the valid observations and their events in each cluster. `get_outcome` returns `None` for a result to
/// exclude.
pub(super) fn count_by_cluster(
    groups: &[&Group],
    get_cluster: fn(&ResultRow) -> usize,
    get_outcome: impl Fn(&ResultRow) -> Option<bool>,
) -> BTreeMap<usize, EventCount> {
    let mut clusters: BTreeMap<usize, EventCount> = BTreeMap::new();
    for (row, observation_count) in groups.iter().filter(|(row, _)| row.failure.is_none()) {
        let Some(has_outcome) = get_outcome(row) else { continue };
        let count = clusters.entry(get_cluster(row)).or_default();
        count.trials += observation_count;
        count.events += observation_count * u64::from(has_outcome);
    }
    clusters
}
