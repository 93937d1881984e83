//! Announcing what needs a person. A notification is recorded with its cause, and stays in the
//! state until its command has succeeded.

use std::time::{Duration, Instant};

use collab_core::{Error, ReviewId};

use super::{Effect, Machine};
use crate::{Ending, Failure, FailureKind, Notification, Occasion, journal::Record};

const MAX_UNSENT: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// After this many failures in a row, a worker with nothing else to do leaves the rest to the next.
const TRIES_BEFORE_LEAVING: u32 = 4;

#[derive(Debug, Default)]
pub(super) struct Notifier {
    is_running: bool,
    failures: u32,
    not_before: Option<Instant>,
}

impl Machine {
    pub(super) fn announce(
        &mut self,
        occasion: Occasion,
        summary: &str,
        command: String,
        review: Option<ReviewId>,
    ) {
        let is_wanted =
            self.state.settings.get_notify().is_some_and(|notify| notify.on.contains(&occasion));
        if is_wanted && self.state.unsent.len() < MAX_UNSENT {
            let session = self.state.session;
            let id = format!("{session}/{}", self.state.seq + 1);
            let notification = Notification::new(occasion, id, summary, command);
            self.record(Record::ToNotify(Box::new(Notification {
                session: Some(session),
                review,
                ..notification
            })));
        }
    }

    pub(super) fn announce_end(&mut self, ending: Ending, failure: Option<Failure>, text: &str) {
        let summary =
            format!("{ending}: {}", failure.as_ref().map_or(text, |failure| &failure.message));
        let session = self.state.session;
        let command = |verb| format!("collab {verb} {session}");
        self.announce(Occasion::TurnEnded, &summary, command("wait"), None);
        if matches!(ending, Ending::Failed | Ending::Lost) {
            self.announce(Occasion::Failed, &summary, command("wait"), None);
        }
        if failure.is_some_and(|it| it.kind == FailureKind::Budget)
            && self.state.spent_budget().is_some()
        {
            self.announce(Occasion::NeedsInput, &summary, command("status"), None);
        }
    }

    pub(super) fn notify_deadline(&self) -> Option<Instant> {
        self.notifier
            .not_before
            .filter(|_| !self.notifier.is_running && !self.state.unsent.is_empty())
    }

    pub(super) fn send_notifications(&mut self) {
        let Notifier { is_running, not_before, .. } = self.notifier;
        if let (Some(notify), Some(next)) =
            (self.state.settings.get_notify(), self.state.unsent.front())
            && !is_running
            && not_before.is_none_or(|due| due <= self.now)
        {
            self.perform(Effect::Notify(Box::new((notify.clone(), next.clone()))));
            self.notifier.is_running = true;
        }
    }

    pub(super) fn on_notified(&mut self, result: Result<(), Error>) {
        let failures = if result.is_ok() { 0 } else { self.notifier.failures.saturating_add(1) };
        let pause = Duration::from_millis(500 << failures.min(8)).min(LONGEST_PAUSE);
        self.notifier = Notifier {
            is_running: false,
            failures,
            not_before: (failures > 0).then(|| self.now + pause),
        };
        if result.is_ok() || self.state.notify_failure.as_ref() != result.as_ref().err() {
            self.record(Record::Notified(result));
        }
    }

    pub(super) fn is_notifying(&self) -> bool {
        let tries = if self.is_closing() { 1 } else { TRIES_BEFORE_LEAVING };
        self.notifier.is_running
            || (!self.state.unsent.is_empty() && self.notifier.failures < tries)
    }
}
