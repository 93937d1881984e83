//! Taking callers' commands, and serving those that have to wait.

use std::{collections::VecDeque, mem};

use collab_core::{Code, Error, TurnId};

use super::{Closing, Machine, connection::Link};
use crate::{
    Doubt, Event, Prompt, Settings,
    command::{Command, Reply, Request, Ticket},
    host::Profile,
};

const MAX_WAITING: usize = 64;

#[derive(Debug)]
pub(super) struct Queued {
    pub ticket: Ticket,
    pub wish: Wish,
}

#[derive(Debug)]
pub(super) enum Wish {
    Open(Changes),
    Send {
        turn: TurnId,
        prompt: Prompt,
        changes: Changes,
    },
    Steer {
        turn: TurnId,
        steer: TurnId,
        prompt: Prompt,
    },
    Recover,
    /// With the doubt that was on record when it came.
    Resolve(String, Option<Doubt>),
}

/// What a command would have different. It is kept only once a host has taken it.
#[derive(Debug, Default)]
pub(super) struct Changes {
    pub profile: Option<Box<Profile>>,
    pub settings: Box<Settings>,
}

impl Machine {
    pub(super) fn on_request(&mut self, ticket: Ticket, request: Request) {
        if self.is_closing() && !matches!(request.command, Command::Stop | Command::Close) {
            return self.turn_away(ticket, "the session is closing");
        }
        if self.queue.len() + self.stoppers.len() >= MAX_WAITING && !self.stoppers.is_empty() {
            return self.reply(ticket, Err(Self::too_many()));
        }
        let Request { command, profile, changes, .. } = request;
        let changes = Changes { profile, settings: changes };
        let may_need_them_to_recover = matches!(self.link, Link::Down) && !self.state.is_at_rest();
        match command {
            Command::Send { .. } | Command::Open if !may_need_them_to_recover => {}
            Command::Send { .. } => self.adopt(&Changes {
                profile: changes.profile.clone(),
                settings: Box::new(changes.settings.proof_only()),
            }),
            _ => self.adopt(&changes),
        }
        let wish = match command {
            Command::Interrupt { turn } => return self.on_interrupt(ticket, turn),
            Command::Answer { review, digest, decision } => {
                return self.on_answer(ticket, review, digest, decision);
            }
            Command::Stop => return self.begin_stop(Some(ticket), Closing::No),
            Command::Close => return self.begin_stop(Some(ticket), Closing::IfStopped),
            Command::Open => Wish::Open(changes),
            Command::Send { turn, prompt } => Wish::Send { turn, prompt, changes },
            Command::Steer { turn, steer, prompt } => Wish::Steer { turn, steer, prompt },
            Command::Recover => Wish::Recover,
            Command::Resolve { reason } => Wish::Resolve(reason, self.state.doubt()),
        };
        if self.queue.len() >= MAX_WAITING {
            return self.reply(ticket, Err(Self::too_many()));
        }
        if matches!(wish, Wish::Open(_) | Wish::Send { .. } | Wish::Recover) {
            self.blocked = None;
        }
        self.queue.push_back(Queued { ticket, wish });
    }

    fn too_many() -> Error {
        Error::new(
            Code::Busy,
            format!("{MAX_WAITING} commands are already waiting for this session"),
        )
    }

    fn adopt(&mut self, changes: &Changes) {
        if let Some(profile) = changes.profile.clone().filter(|new| **new != self.state.profile) {
            self.emit(Event::ProfileChanged { profile });
        }
        let settings = self.state.settings.with(&changes.settings);
        if settings != self.state.settings {
            self.emit(Event::SettingsChanged { settings: Box::new(settings) });
        }
    }

    pub(super) fn begin_stop(&mut self, ticket: Option<Ticket>, closing: Closing) {
        if closing != Closing::No {
            self.closing = closing;
        }
        // A stop that was unproven is worth another try. A history that was unreadable is not.
        if self.state.tree.is_some() {
            self.blocked = None;
        }
        self.stop_wanted = true;
        self.stoppers.extend(ticket);
        for Queued { ticket, .. } in mem::take(&mut self.queue) {
            self.turn_away(ticket, "a stop overtook this command; nothing was sent");
        }
    }

    fn turn_away(&mut self, ticket: Ticket, reason: &str) {
        // What a closing holder leaves in the inbox is for the next one.
        if self.is_closing() && matches!(ticket, Ticket::Inbox { .. }) {
            self.passed_on.push(ticket);
        } else {
            self.reply(ticket, Err(Error::new(Code::SessionClosed, reason)));
        }
    }

    /// Answers those who wait for the stop, now that all that can be stopped and settled is.
    pub(super) fn finish_stop(&mut self) {
        let first_proof = self.first_proof.take().filter(|_| self.state.tree.is_none());
        let response = match (&self.blocked, first_proof) {
            (_, Some(proof)) => Ok(self.state.weak_stop.clone().unwrap_or(proof)),
            // The stop itself failed, so the last report is about some earlier tree.
            (Some(error), None) if self.is_last_stop_outdated() => Err(error.clone()),
            _ => Ok(self.state.stop_report()),
        };
        if self.closing == Closing::IfStopped && self.state.tree.is_some() {
            self.closing = Closing::No;
            // The lease is kept, so no next holder comes to answer these.
            for ticket in mem::take(&mut self.passed_on) {
                self.turn_away(ticket, "a stop overtook this command; nothing was sent");
            }
        }
        self.stop_wanted = false;
        for ticket in mem::take(&mut self.stoppers) {
            self.reply(ticket, response.clone().map(|report| Reply::Stopped(Box::new(report))));
        }
    }

    fn is_last_stop_outdated(&self) -> bool {
        self.state.tree.is_some() && self.state.last_stop.is_none()
    }

    /// Serves the queue in order, until a command has to wait for the host.
    pub(super) fn serve_queue(&mut self) {
        while let Some(queued) = self.queue.pop_front() {
            if let Some(waiting) = self.serve(queued) {
                return self.queue.push_front(waiting);
            }
        }
    }

    /// Gives the command back if it has to wait.
    fn serve(&mut self, queued: Queued) -> Option<Queued> {
        let Queued { ticket, wish } = queued;
        let response = match (wish, self.blocked.clone()) {
            (wish @ Wish::Steer { .. }, _) if self.writing.is_some() => {
                return Some(Queued { ticket, wish });
            }
            (Wish::Steer { turn, steer, prompt }, _) => self.steer(turn, steer, prompt),
            (Wish::Resolve(reason, meant), Some(_)) if self.takes_word(meant) => {
                self.resolve(reason);
                // Its reply says whether the session can now go on.
                return Some(Queued { ticket, wish: Wish::Recover });
            }
            (Wish::Resolve(..), None) if !self.met_trouble => {
                Err(Error::new(Code::NothingToResolve, "nothing in this session is unproven"))
            }
            // The caller still gets its handle, to resolve the session with.
            (Wish::Open(changes), Some(error)) if error.code() == Code::ReconciliationRequired => {
                self.adopt(&changes);
                Err(error)
            }
            (_, Some(error)) => Err(error),
            (Wish::Recover | Wish::Resolve(..), None) => Ok(Reply::Done),
            (Wish::Send { .. }, None) if self.state.has_open_work() => Err(crate::refusal::busy()),
            (Wish::Open(changes), None) => {
                if !self.state.has_open_work() && !self.connect(&changes) {
                    return Some(Queued { ticket, wish: Wish::Open(changes) });
                }
                self.adopt(&changes);
                Ok(Reply::Done)
            }
            (Wish::Send { turn, prompt, changes }, None) => {
                if !self.connect(&changes) {
                    return Some(Queued { ticket, wish: Wish::Send { turn, prompt, changes } });
                }
                self.adopt(&changes);
                let repeats = self.take_repeats(&prompt);
                let mark = self.dispatch(turn, prompt);
                for repeat in repeats {
                    self.reply(repeat.ticket, Ok(Reply::Turn(mark)));
                }
                Ok(Reply::Turn(mark))
            }
        };
        self.reply(ticket, response);
        None
    }

    /// The waiting sends of this prompt's key. Later ones find the key spent, and are never queued.
    fn take_repeats(&mut self, prompt: &Prompt) -> VecDeque<Queued> {
        let Some(key) = prompt.get_key() else { return VecDeque::new() };
        let (repeats, others) = mem::take(&mut self.queue).into_iter().partition(|queued| {
            matches!(&queued.wish, Wish::Send { prompt, .. } if prompt.get_key() == Some(key))
        });
        self.queue = others;
        repeats
    }
}
