//! Letting a flood of short lines gather in the pipe. A wake-up costs several times what a line
//! does, so a reader that keeps up with each write spends most of its CPU on waking.

use std::time::Duration;

use tokio::time::Instant;

use crate::output::CHUNK;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);
/// With lines further apart than this, a pause would gather too few.
const LINE_GAP: Duration = Duration::from_millis(1);
/// What a pause should gather at most. A full pipe would hold the writer up.
const MOST_BYTES: usize = CHUNK / 2;
/// How long lines must be dense to make a flood. In a dialogue they seldom are.
const FLOOD: Duration = Duration::from_millis(32);

/// Judges the stream in spans, each of which ends with the first read after a pause's time.
#[derive(Debug)]
pub(crate) struct Pace {
    span_began: Instant,
    lines: usize,
    bytes: usize,
    /// Dense spans add to it and others take from it, so a writer's hiccup costs only its own time.
    dense_for: Duration,
    pause: Duration,
}

impl Pace {
    pub(crate) fn new(now: Instant) -> Self {
        Self { span_began: now, lines: 0, bytes: 0, dense_for: Duration::ZERO, pause: FIRST_PAUSE }
    }

    /// When the next read is due, unless that is at once.
    pub(crate) fn due(&self) -> Option<Instant> {
        (self.dense_for >= FLOOD).then(|| self.span_began + self.pause)
    }

    pub(crate) fn note(&mut self, read: &[u8], now: Instant) {
        self.lines += memchr::memchr_iter(b'\n', read).count();
        self.bytes += read.len();
        let span = now - self.span_began;
        if span < self.pause {
            return;
        }
        let room = span.mul_f64(MOST_BYTES as f64 / self.bytes.max(1) as f64);
        let is_dense = self.lines as f64 >= span.div_duration_f64(LINE_GAP);
        let dense_for = if is_dense && room >= SHORTEST_PAUSE {
            (self.dense_for + self.pause).min(FLOOD)
        } else {
            self.dense_for.saturating_sub(span)
        };
        let wanted = if self.due().is_some() { self.pause * 2 } else { FIRST_PAUSE };
        let pause = wanted.min(room).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        *self = Self { dense_for, pause, ..Self::new(now) };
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
    fn a_pause_is_as_long_as_the_pipe_has_room() {
        for (line_bytes, millis) in [(10, 16), (400, 8), (1600, 2)] {
            let (pace, quick) = (&mut Pace::new(Instant::now()), Duration::from_micros(100));
            assert!(pauses_after(pace, &vec![b'\n'; line_bytes], quick));
            assert_eq!(pace.pause.as_millis(), millis, "{line_bytes} bytes a read");
        }
    }

    #[test]
    fn a_flood_outlasts_a_hiccup_but_not_a_silence() {
        for (gap, goes_on) in [(LONGEST_PAUSE, true), (FLOOD, false)] {
            let pace = &mut Pace::new(Instant::now());
            assert!(pauses_after(pace, b"line\n", Duration::from_micros(100)));
            (pace.lines, pace.bytes) = (0, 0);
            pace.note(b"line\n", pace.span_began + gap);
            assert_eq!(pace.due(), None);
            pace.note(&[b'\n'; 100], pace.span_began + pace.pause);
            assert_eq!(pace.due().is_some(), goes_on, "after {gap:?}");
        }
    }
}
