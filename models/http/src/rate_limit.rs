//! The retry delay after status 429.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};

/// Bounds the retries against a server that always sends `Retry-After: 0`.
const MAX_RETRIES: usize = 10;

/// Parses the `Retry-After` header, which is a number of seconds or an HTTP date.
pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match value.parse::<f64>() {
        Ok(seconds) => (seconds >= 0.0).then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        Err(_) => Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default()),
    }
}

/// Returns `None` if a retry would exceed `max_total_delay` or [`MAX_RETRIES`]. Without `retry_after`, the delay starts
/// at 1 s and doubles.
pub fn compute_retry_delay_ms(
    retry_after: Option<Duration>,
    previous_delays_ms: &[u64],
    max_total_delay: Duration,
) -> Option<u64> {
    let remaining = max_total_delay.saturating_sub(Duration::from_millis(previous_delays_ms.iter().sum()));
    let delay = match retry_after {
        _ if previous_delays_ms.len() >= MAX_RETRIES => return None,
        Some(delay) => delay,
        None if remaining.as_millis() == 0 => return None,
        None => Duration::from_secs(1 << previous_delays_ms.len()).min(remaining),
    };
    (delay <= remaining).then_some(delay.as_millis() as u64)
}
