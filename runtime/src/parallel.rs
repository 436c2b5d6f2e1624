//! Processes several items at once, and yields the results in input order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};

/// The number of results per job that may wait for an earlier, slower one. It bounds memory.
const BACKLOG_PER_JOB: usize = 32;

/// Runs `work` on up to `job_count` items at once. After an error from `consume`, no more work is started.
pub fn map_in_order<T, R: Send, E>(
    items: impl Iterator<Item = T> + Send,
    job_count: usize,
    work: impl Fn(T) -> R + Sync,
    consume: impl FnMut(R) -> Result<(), E>,
) -> Result<(), E> {
    map_with_backlog(items, job_count, BACKLOG_PER_JOB, work, consume)
}

pub(crate) fn map_with_backlog<T, R: Send, E>(
    items: impl Iterator<Item = T> + Send,
    job_count: usize,
    backlog_per_job: usize,
    work: impl Fn(T) -> R + Sync,
    mut consume: impl FnMut(R) -> Result<(), E>,
) -> Result<(), E> {
    let job_count = job_count.min(items.size_hint().1.unwrap_or(job_count)).max(1);
    let (items, stopped) = (Mutex::new(items), AtomicBool::new(false));
    let (items, stopped, work) = (&items, &stopped, &work);
    std::thread::scope(|scope| {
        let (queue, results) = mpsc::sync_channel(job_count * backlog_per_job);
        for queue in std::iter::repeat_n(queue, job_count) {
            let take_item = move || {
                let mut items = items.lock().ok()?;
                let (sender, result) = mpsc::sync_channel(1);
                // The position in the queue is taken under the same lock as the item.
                queue.send(result).ok().filter(|()| !stopped.load(Ordering::Relaxed))?;
                Some((items.next()?, sender))
            };
            scope.spawn(move || {
                while let Some((item, sender)) = take_item() {
                    let _ = sender.send(work(item));
                }
            });
        }
        let result = results.iter().filter_map(|result| result.recv().ok()).try_for_each(&mut consume);
        stopped.store(true, Ordering::Relaxed);
        result
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::time::Duration;

    use super::*;

    #[test]
    fn results_come_in_input_order_when_later_items_finish_first() {
        let mut results = Vec::new();
        let work = |item: u64| (std::thread::sleep(Duration::from_millis(20 - item)), item).1;
        let collect = |item| {
            results.push(item);
            Ok::<_, ()>(())
        };
        map_in_order(0..20, 8, work, collect).unwrap();
        assert_eq!(results, Vec::from_iter(0..20));
    }

    #[test]
    fn an_error_stops_an_endless_input_within_the_backlog() {
        let started_count = AtomicUsize::new(0);
        assert_eq!(
            map_in_order(0.., 2, |_: u64| started_count.fetch_add(1, Ordering::Relaxed), |_| Err("full")),
            Err("full")
        );
        assert!(started_count.into_inner() <= 2 * BACKLOG_PER_JOB + 1);
    }
}
