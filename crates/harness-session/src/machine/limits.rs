//! Everything that happens because time has passed.

use std::time::{Duration, Instant};

use collab_core::{Code, Error};

use super::{Machine, connection::Link};
use crate::InterruptReason;

/// How long a host has to confirm an interrupt before its tree is stopped.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(10);
/// How long a host with no running turn has to say what became of a steer.
const STEER_PATIENCE: Duration = Duration::from_secs(30);
/// How long a stop waits for a host to start and say how the open turns ended.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(20);
/// To come this late to a deadline, this process was paused, and its host presumably with it.
const PAUSE: Duration = Duration::from_secs(2);

impl Machine {
    /// When [`advance`](Machine::advance) is due even if no input comes.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let flush = self.buffered.as_ref().map(|buffered| buffered.due);

        let patience = self.patience().map(|(deadline, _)| deadline);
        let waits =
            [patience, self.keep_deadline(), self.review_deadline(), self.notify_deadline()];
        [flush, self.limit_deadline()].into_iter().chain(waits).flatten().min()
    }

    /// When a caller's limit or stop can be put off no longer.
    pub(crate) fn limit_deadline(&self) -> Option<Instant> {
        let limit = self.limit().map(|(deadline, _)| deadline);
        [limit, self.start_deadline(), self.recovery_deadline()].into_iter().flatten().min()
    }

    pub(super) fn enforce_limits(&mut self) {
        let now = self.now;
        if self.deadline().is_some_and(|deadline| deadline + PAUSE < now) {
            self.restart_waits();
        }
        if self.start_deadline().is_some_and(|deadline| deadline <= now) {
            let reason = "the host did not start within the limit; the prompt was not sent";
            self.time_out_send(reason);
        }
        if self.recovery_deadline().is_some_and(|deadline| deadline <= now) {
            self.connect_failed(Error::new(
                Code::HostTimeout,
                "the host did not start in time for the stop",
            ));
        }
        if self.buffered.as_ref().is_some_and(|buffered| buffered.due <= now) {
            self.flush_buffered();
        }
        self.time_out_reviews();
        if let Some((_, reason)) = self.limit().filter(|(deadline, _)| *deadline <= now) {
            self.interrupt_all(reason);
            self.stop_wanted = true;
        }
        if let Some((_, failure)) = self.patience().filter(|(deadline, _)| *deadline <= now) {
            self.lose_connection(failure.to_owned());
        }
    }

    /// A pause is not the host's silence. Only the turn's time limit goes by the clock.
    fn restart_waits(&mut self) {
        (self.last_heard, self.idle_since) = (self.now, self.now);
        self.interrupted_at = self.interrupted_at.and(Some(self.now));
        if let Link::Connecting { since, .. } = &mut self.link {
            *since = self.now;
        }
    }

    fn connecting_since(&self) -> Option<Instant> {
        if let Link::Connecting { since, .. } = self.link { Some(since) } else { None }
    }

    fn start_deadline(&self) -> Option<Instant> {
        self.connecting_since()?.checked_add(self.start_limit()?)
    }

    fn recovery_deadline(&self) -> Option<Instant> {
        let since = self.connecting_since().filter(|_| self.stop_wanted)?;
        Some(since.max(self.stop_asked) + RECOVERY_PATIENCE)
    }

    /// The caller's limit that the running turn reaches first.
    fn limit(&self) -> Option<(Instant, InterruptReason)> {
        if !self.is_up() || self.state.turns.iter().all(|open| open.interrupt.is_some()) {
            return None;
        }
        let settings = &self.state.settings;
        let time = settings.get_time_limit().and_then(|limit| self.turn_began.checked_add(limit));
        let silence = settings.get_silence_limit().filter(|_| self.state.reviews.is_empty());
        let silence = silence.and_then(|limit| self.last_heard.checked_add(limit));
        let limits = [(time, InterruptReason::TimeLimit), (silence, InterruptReason::SilenceLimit)];
        limits
            .into_iter()
            .filter_map(|(deadline, reason)| Some((deadline?, reason)))
            .min_by_key(|limit| limit.0)
    }

    /// When we stop waiting for something that the host owes us.
    fn patience(&self) -> Option<(Instant, &'static str)> {
        if !self.is_up() {
            return None;
        }
        if let Some(interrupted_at) = self.interrupted_at {
            return Some((
                interrupted_at + INTERRUPT_PATIENCE,
                "the host did not confirm the interrupt in time",
            ));
        }
        (self.state.turns.is_empty() && !self.state.steers.is_empty()).then(|| {
            (self.idle_since + STEER_PATIENCE, "the host did not say what became of a steer")
        })
    }

    /// When a worker stops a host that nobody asks anything of. What the host does by itself does not
    /// put that off, or an agent that keeps finding work would never be stopped.
    pub(super) fn keep_deadline(&self) -> Option<Instant> {
        let state = &self.state;
        let busy =
            state.has_asked_work() || !self.queue.is_empty() || !self.undelivered().is_empty();
        if !state.held_by_worker || !self.is_up() || busy || self.stop_wanted {
            return None;
        }
        self.kept_since.checked_add(state.settings.get_keep())
    }
}
