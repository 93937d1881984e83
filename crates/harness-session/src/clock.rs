//! The time, by tokio's clock, which a test can pause and advance.

use std::time::Instant;

use jiff::Timestamp;

pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// The time of day, for deadlines that other processes read.
pub(crate) fn wall() -> Timestamp {
    let (tokio, system, wall) = (now(), Instant::now(), Timestamp::now());
    let shifted = match tokio.checked_duration_since(system) {
        Some(ahead) => wall.checked_add(ahead),
        None => wall.checked_sub(system - tokio),
    };
    shifted.unwrap_or(wall)
}
