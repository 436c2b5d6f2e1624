//! Stops a batch or a run when its model keeps failing, before every remaining document is spent on it.

use std::sync::{Mutex, MutexGuard};

use schemas::chat::{Failure, FailureKind};

use crate::error::Error;

/// The limit on consecutive failures that do not depend on the document, such as a wrong key.
const MAX_PERSISTENT_FAILURES: usize = 3;

/// Much higher, since a server may fail on some documents only, and a small batch should still finish.
const MAX_FAILURES: usize = 100;

/// One model's consecutive failures.
#[derive(Default)]
pub struct CircuitBreaker(Mutex<Vec<Failure>>);

impl CircuitBreaker {
    /// `failure` is `None` for an attempt in which the model did not fail.
    pub fn record_attempt(&self, failure: Option<&Failure>) {
        use FailureKind::*;
        let mut failures = self.lock_failures();
        match failure {
            Some(failure) if matches!(failure.kind, Unreachable | Timeout | HttpError | RateLimited | NoTools) => {
                failures.push(failure.clone())
            }
            _ => failures.clear(),
        }
    }

    pub fn check_closed(&self) -> Result<(), Error> {
        let failures = self.lock_failures();
        let persistent_count = failures.iter().rev().take_while(|failure| is_persistent(failure)).count();
        match failures.last() {
            Some(last) if persistent_count >= MAX_PERSISTENT_FAILURES || failures.len() >= MAX_FAILURES => {
                Err(Error::ModelUnavailable { failure_count: failures.len(), last_failure: last.clone() })
            }
            _ => Ok(()),
        }
    }

    fn lock_failures(&self) -> MutexGuard<'_, Vec<Failure>> {
        self.0.lock().expect("no holder of this lock panics")
    }
}

/// A redirect, a refused key, an empty account, or a wrong URL or model name. A rate limit is of another kind.
fn is_persistent(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Unreachable | FailureKind::NoTools)
        || (failure.kind == FailureKind::HttpError && matches!(failure.http_status, Some(300..=399 | 401..=405 | 429)))
}
