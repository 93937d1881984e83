//! Letting a flood of short lines gather in the pipe. A wake-up costs several times what a line
//! does, so a reader that keeps up with each write spends most of its CPU on waking.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::output::CHUNK;

const PAUSE: Duration = Duration::from_millis(2);
/// Reads in a row, each within a pause of the last, that make a flood. A dialogue seldom has so many.
const FLOOD_READS: u32 = 32;
/// With fewer lines than this to show for a pause, the flood is over.
const FLOOD_LINES: usize = 4;

#[derive(Debug)]
pub(crate) struct Pace {
    last_read: Instant,
    quick_reads: u32,
    /// At this rate the pipe could fill during a pause, and hold the writer up.
    filling: bool,
}

impl Pace {
    pub(crate) fn new() -> Self {
        Self { last_read: Instant::now(), quick_reads: 0, filling: false }
    }

    /// Waits until the next read is due. Cancel-safe.
    pub(crate) async fn due(&self) {
        if self.pauses() {
            sleep_until(self.last_read + PAUSE).await;
        }
    }

    pub(crate) fn note(&mut self, read: &[u8]) {
        let now = Instant::now();
        let floods = if self.pauses() {
            memchr::memchr_iter(b'\n', read).nth(FLOOD_LINES - 1).is_some()
        } else {
            now < self.last_read + PAUSE || self.filling
        };
        self.quick_reads = if floods { self.quick_reads.saturating_add(1) } else { 0 };
        self.filling = read.len() >= CHUNK / 2;
        self.last_read = now;
    }

    fn pauses(&self) -> bool {
        self.quick_reads >= FLOOD_READS && !self.filling
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flooded() -> Pace {
        let mut pace = Pace::new();
        // Far ahead, so that a slow machine cannot make a read look late.
        for _ in 0..FLOOD_READS {
            assert!(!pace.pauses());
            pace.last_read += Duration::from_secs(3600);
            pace.note(b"line\n");
        }
        pace
    }

    #[test]
    fn pauses_last_while_they_gather_lines() {
        let mut pace = flooded();
        pace.note(b"a\nb\nc\nd\n");
        assert!(pace.pauses());
        pace.note(b"one reply\n");
        assert!(!pace.pauses());
    }

    #[test]
    fn a_pipe_that_fills_is_read_at_once() {
        let mut pace = flooded();
        pace.note(&[b'\n'; CHUNK]);
        assert!(!pace.pauses());
        pace.note(b"line\n");
        assert!(pace.pauses());
    }
}
