//! Letting a flood of short lines gather in the pipe. A wake-up costs several times what a line
//! does, so a reader that keeps up with each write spends most of its CPU on waking.

use std::time::Duration;

use tokio::time::Instant;

use crate::output::CHUNK;

const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);
/// With lines further apart than this, a pause would gather too few.
const LINE_GAP: Duration = Duration::from_millis(1);
/// With more than this in a pause, the pipe could fill and hold the writer up.
const MOST_BYTES: usize = CHUNK * 3 / 4;
/// Dense spans in a row that make a flood. A dialogue seldom has so many.
const FLOOD_SPANS: u32 = 8;

/// Judges the stream in spans, each of which ends with the first read after a pause's time.
#[derive(Debug)]
pub(crate) struct Pace {
    span_began: Instant,
    lines: usize,
    bytes: usize,
    dense_spans: u32,
    pause: Duration,
}

impl Pace {
    pub(crate) fn new(now: Instant) -> Self {
        Self { span_began: now, lines: 0, bytes: 0, dense_spans: 0, pause: SHORTEST_PAUSE }
    }

    /// When the next read is due, unless that is at once.
    pub(crate) fn due(&self) -> Option<Instant> {
        (self.dense_spans >= FLOOD_SPANS).then(|| self.span_began + self.pause)
    }

    pub(crate) fn note(&mut self, read: &[u8], now: Instant) {
        self.lines += memchr::memchr_iter(b'\n', read).count();
        self.bytes += read.len();
        let span = now - self.span_began;
        if span < self.pause {
            return;
        }
        let mut next = Self::new(now);
        if self.lines as f64 >= span.div_duration_f64(LINE_GAP) && self.bytes <= MOST_BYTES {
            next.dense_spans = self.dense_spans.saturating_add(1);
            let has_room = self.due().is_some() && self.bytes <= MOST_BYTES / 2;
            next.pause = if has_room { (self.pause * 2).min(LONGEST_PAUSE) } else { self.pause };
        }
        *self = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether there are pauses after a second in which this was read at each `gap`.
    fn pauses_after(pace: &mut Pace, read: &[u8], gap: Duration) -> bool {
        let began = pace.span_began;
        for count in 1..=Duration::from_secs(1).div_duration_f64(gap) as u32 {
            pace.note(read, began + gap * count);
        }
        pace.due().is_some()
    }

    #[test]
    fn only_a_flood_that_fits_the_pipe_is_read_in_batches() {
        let (pace, quick) = (&mut Pace::new(Instant::now()), Duration::from_micros(100));
        for (what, read, gap) in [
            ("a slow stream", &b"line\n"[..], 10 * LINE_GAP),
            ("one long line", b"xxxx", quick),
            ("a stream that would fill the pipe", &[b'\n'; 4096], quick),
        ] {
            assert!(pauses_after(pace, b"line\n", quick), "a flood");
            assert!(!pauses_after(pace, read, gap), "{what}");
        }
    }

    #[test]
    fn pauses_grow_as_far_as_the_pipe_has_room() {
        for (line_bytes, millis) in [(10, 16), (400, 8), (800, 4)] {
            let (pace, quick) = (&mut Pace::new(Instant::now()), Duration::from_micros(100));
            assert!(pauses_after(pace, &vec![b'\n'; line_bytes], quick));
            assert_eq!(pace.pause, Duration::from_millis(millis), "{line_bytes} bytes a read");
        }
    }
}
