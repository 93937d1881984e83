//! Starting and stopping the host.

use std::{mem, time::Instant};

use collab_core::{Code, Error};
use proc_group::{Grace, StopReport};

use super::{Effect, Machine, commands::Changes};
use crate::{
    Approvals, Doubt, Event, HostSettings, InterruptReason,
    host::{HostEvent, Launch, Opened, Profile, Start, TreeRecord},
};

const MAX_EARLY_EVENTS: usize = 256;

#[derive(Debug)]
pub(super) enum Link {
    Down,
    /// Starting, opening, or reading its history. Its events wait until it is bound.
    Connecting {
        setup: Box<Setup>,
        early: Vec<HostEvent>,
        since: Instant,
    },
    Up(Box<Setup>),
    Stopping {
        /// Whether the open turns are this host's, so that its last events can still end them.
        listening: bool,
        /// For the command that wanted this host. It is given once nothing runs.
        refusal: Option<Error>,
    },
}

/// What a host was started with.
#[derive(Debug)]
pub(super) struct Setup {
    profile: Profile,
    settings: HostSettings,
    /// None once the host has said that they make no difference to it.
    approvals: Option<Approvals>,
    counts_cost: bool,
}

impl Setup {
    fn serves(&self, wanted: &Self) -> bool {
        (&self.profile, &self.settings, self.counts_cost)
            == (&wanted.profile, &wanted.settings, wanted.counts_cost)
            && self.approvals.is_none_or(|approvals| Some(approvals) == wanted.approvals)
    }
}

impl Machine {
    pub(super) fn is_up(&self) -> bool {
        matches!(self.link, Link::Up(_))
    }

    pub(super) fn advance_link(&mut self) {
        match self.link {
            Link::Down => self.advance_down(),
            Link::Up(_) if self.stop_wanted && self.state.has_open_work() => {
                self.interrupt_all(InterruptReason::Stop)
            }
            Link::Up(_) if self.stop_wanted => self.halt(Grace::default()),
            Link::Up(_) => {
                self.serve_queue();
                if self.keep_deadline().is_some_and(|deadline| deadline <= self.now) {
                    self.stop_wanted = true;
                    self.advance_link();
                }
            }
            // A recovery is seen through, so that a stop leaves no turn open. A host that is killed
            // while it sets up its own files may be slow to start again.
            Link::Connecting { .. } if self.stop_wanted && !self.state.has_open_work() => {
                self.halt(Grace::default())
            }
            Link::Connecting { .. } | Link::Stopping { .. } => {}
        }
    }

    fn advance_down(&mut self) {
        if self.blocked.is_none() {
            if self.state.tree.is_some() {
                return self.halt(Grace::none());
            }
            let leaving = self.stop_wanted || self.is_closing();
            if self.state.has_open_work() || (self.state.unproven.is_some() && !leaving) {
                self.connect(&Changes::default());
                return;
            }
        }
        if self.stop_wanted {
            self.finish_stop();
            return self.advance_down();
        }
        let was_blocked = self.blocked.is_some();
        self.serve_queue();
        if was_blocked && self.blocked.is_none() {
            self.advance_down();
        }
    }

    /// Whether a host with these changes is ready. If not, one is on its way.
    pub(super) fn connect(&mut self, changes: &Changes) -> bool {
        let settings = self.state.settings.with(&changes.settings);
        let setup = Box::new(Setup {
            profile: changes.profile.as_deref().unwrap_or(&self.state.profile).clone(),
            settings: settings.for_host().clone(),
            approvals: Some(settings.get_approvals()),
            counts_cost: self.limits_cost(&settings),
        });
        match &self.link {
            Link::Up(running) if running.serves(&setup) => return true,
            Link::Up(_) => self.halt(Grace::default()),
            Link::Down => {
                let start = self
                    .state
                    .native_id
                    .clone()
                    .map_or_else(|| self.state.start.clone(), Start::Resume);
                let mut launch = Launch::new(self.state.cwd.clone(), start, setup.settings.clone());
                launch.unused_id.clone_from(&self.state.unused_id);
                (launch.approvals, launch.counts_cost) =
                    (settings.get_approvals(), setup.counts_cost);
                self.perform(Effect::Start(Box::new(launch), Box::new(setup.profile.clone())));
                self.link = Link::Connecting { setup, early: Vec::new(), since: self.now };
            }
            Link::Connecting { .. } | Link::Stopping { .. } => {}
        }
        false
    }

    pub(super) fn on_started(&mut self, result: Result<TreeRecord, Error>) {
        match result {
            Ok(tree) => {
                self.emit(Event::HostStarted { tree });
                self.perform(Effect::Open);
            }
            Err(error) => self.connect_failed(error),
        }
    }

    pub(super) fn on_opened(&mut self, result: Result<Opened, Error>) {
        if !matches!(self.link, Link::Connecting { .. }) {
            return;
        }
        let mut opened = match result.and_then(|opened| self.check_binding(opened)) {
            Ok(opened) => opened,
            Err(error) => return self.connect_failed(error),
        };
        self.notices = mem::take(&mut opened.notices);
        self.learn_model(&opened);
        if let Link::Connecting { setup, .. } = &mut self.link {
            setup.approvals.take_if(|_| !opened.follows_approvals);
        }
        self.emit(Event::Connected(Box::new(opened)));
        if self.state.has_open_work() { self.read_history() } else { self.come_up() }
    }

    fn check_binding(&self, opened: Opened) -> Result<Opened, Error> {
        let adopted = if let Start::Resume(id) = &self.state.start { Some(id) } else { None };
        match self.state.native_id.as_ref().or(adopted) {
            Some(wanted) if *wanted != opened.native_id => {
                let message =
                    format!("asked to resume {wanted}, the host opened {}", opened.native_id);
                Err(Error::new(Code::BindingMismatch, message))
            }
            _ => Ok(opened),
        }
    }

    pub(super) fn come_up(&mut self) {
        let Link::Connecting { setup, mut early, .. } = mem::replace(&mut self.link, Link::Down)
        else {
            return;
        };
        // Starting a host again that exits as soon as it is open would go on for ever.
        if let Some(HostEvent::Exited(reason)) =
            early.pop_if(|event| matches!(event, HostEvent::Exited(_)))
        {
            return self.connect_failed(Error::new(Code::HostExited, reason));
        }
        self.link = Link::Up(setup);
        (self.idle_since, self.kept_since, self.diagnostics) = (self.now, self.now, 0);
        for event in early {
            self.on_host_event(event);
        }
    }

    pub(super) fn hold_early(&mut self, event: HostEvent) {
        let Link::Connecting { early, .. } = &mut self.link else { return };
        if early.len() < MAX_EARLY_EVENTS {
            return early.push(event);
        }
        let message = format!(
            "the host sent over {MAX_EARLY_EVENTS} events before it had opened the conversation"
        );
        self.connect_failed(Error::new(Code::HostProtocol, message));
    }

    pub(super) fn connect_failed(&mut self, error: Error) {
        let refusal = self.judge_connect_failure(error);
        self.halt(Grace::none());
        match &mut self.link {
            Link::Stopping { refusal: pending, .. } => *pending = refusal,
            _ => self.refuse_first(refusal),
        }
    }

    fn refuse_first(&mut self, refusal: Option<Error>) {
        // After a stop, the command that wanted the host has been turned away already.
        if let Some(error) = refusal.filter(|_| !self.stop_wanted)
            && let Some(queued) = self.queue.pop_front()
        {
            self.reply(queued.ticket, Err(error));
        }
    }

    /// The host can no longer be trusted to do only what it was told, so it gets no time to wind down.
    pub(super) fn lose_connection(&mut self, reason: String) {
        if self.is_up() {
            self.emit(Event::ConnectionLost { reason });
            self.halt(Grace::none());
        }
    }

    pub(super) fn halt(&mut self, grace: Grace) {
        self.withdraw_reviews(|_| true);
        (self.writing, self.interrupted_at) = (None, None);
        self.link = match self.state.tree.clone() {
            Some(tree) => {
                self.perform(Effect::Stop(tree, grace, self.state.last_stop.clone().map(Box::new)));
                Link::Stopping { listening: self.is_up(), refusal: None }
            }
            None => Link::Down,
        };
    }

    pub(super) fn on_stopped(&mut self, result: Result<StopReport, Error>) {
        let Link::Stopping { refusal, .. } = mem::replace(&mut self.link, Link::Down) else {
            return;
        };
        self.withdraw_undelivered();
        self.requests.clear();
        self.seen = Default::default();
        self.refuse_first(refusal);
        let report = match result {
            Ok(report) => report,
            Err(error) => {
                return self.block(
                    Doubt::Stop,
                    format!("the host's processes cannot be stopped: {error}"),
                );
            }
        };
        let tree = self.state.tree.clone();
        self.emit(Event::Stopped(Box::new(report.clone())));
        if !self.state.is_proof(&report) {
            return self.block(Doubt::Stop, weakness(&report));
        }
        self.step.effects.extend(tree.map(Effect::Forget));
        if self.stop_wanted {
            self.first_proof.get_or_insert(report);
        }
    }
}

fn weakness(report: &StopReport) -> String {
    let survivors: Vec<_> = report.survivors().iter().map(ToString::to_string).collect();
    if report.stopped() {
        "the host's processes were only observed to stop, and one may have escaped unseen"
            .to_owned()
    } else if survivors.is_empty() {
        "the host's processes cannot be seen from here".to_owned()
    } else {
        format!("some of the host's processes survived the stop: {}", survivors.join(", "))
    }
}
