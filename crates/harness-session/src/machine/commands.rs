//! Taking callers' commands, and serving those that have to wait.

use std::{collections::VecDeque, mem, time::Duration};

use collab_core::{Code, Error, TurnId};
use proc_group::Grace;

use super::{Closing, Machine, connection::Link};
use crate::{
    Doubt, Event, Failure, FailureKind, Outcome, Prompt, Settings,
    command::{Command, Reply, Request, Ticket},
    host::Profile,
    refusal,
};

const MAX_WAITING: usize = 64;

#[derive(Debug)]
pub(super) struct Queued {
    pub ticket: Ticket,
    pub command: PendingCommand,
}

#[derive(Debug)]
pub(super) enum PendingCommand {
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
            return self
                .turn_away(ticket, Error::new(Code::SessionClosed, "the session is closing"));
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
        let command = match command {
            Command::Interrupt { turn } => return self.on_interrupt(ticket, turn),
            Command::Answer { review, digest, decision } => {
                return self.on_answer(ticket, review, digest, decision);
            }
            Command::Withdraw { turn } => {
                self.turn_away_all(
                    |command| matches!(command, PendingCommand::Send { turn: id, .. } if *id == turn),
                );
                return self.reply(ticket, Ok(Reply::Done));
            }
            Command::Stop => return self.begin_stop(Some(ticket), Closing::No),
            Command::Close => return self.begin_stop(Some(ticket), Closing::IfStopped),
            Command::Open => PendingCommand::Open(changes),
            Command::Send { turn, prompt } => PendingCommand::Send { turn, prompt, changes },
            Command::Steer { turn, steer, prompt } => PendingCommand::Steer { turn, steer, prompt },
            Command::Recover => PendingCommand::Recover,
            Command::Resolve { reason } => PendingCommand::Resolve(reason, self.state.doubt()),
        };
        if self.queue.len() >= MAX_WAITING {
            return self.reply(ticket, Err(Self::too_many()));
        }
        if matches!(
            command,
            PendingCommand::Open(_) | PendingCommand::Send { .. } | PendingCommand::Recover
        ) {
            self.blocked = None;
        }
        self.queue.push_back(Queued { ticket, command });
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
        (self.stop_wanted, self.stop_asked) = (true, self.now);
        self.stoppers.extend(ticket);
        // A stop settles the open turns, which is all that a recovery asks for.
        let is_closing = self.is_closing();
        self.turn_away_all(|command| is_closing || !matches!(command, PendingCommand::Recover));
    }

    fn turn_away_all(&mut self, which: impl Fn(&PendingCommand) -> bool) {
        for queued in mem::take(&mut self.queue) {
            match which(&queued.command) {
                true => self.turn_away(queued.ticket, refusal::overtaken()),
                false => self.queue.push_back(queued),
            }
        }
    }

    fn turn_away(&mut self, ticket: Ticket, reason: Error) {
        // What a closing holder leaves in the inbox is for the next one.
        if self.is_closing() && matches!(ticket, Ticket::Inbox { .. }) {
            self.passed_on.push(ticket);
        } else {
            self.reply(ticket, Err(reason));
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
                self.turn_away(ticket, refusal::overtaken());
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
        let Queued { ticket, command } = queued;
        let response = match (command, self.blocked.clone()) {
            (command @ PendingCommand::Steer { .. }, _) if self.writing.is_some() => {
                return Some(Queued { ticket, command });
            }
            (PendingCommand::Steer { turn, steer, prompt }, _) => self.steer(turn, steer, prompt),
            (PendingCommand::Resolve(reason, meant), Some(_)) if self.takes_word(meant) => {
                self.resolve(reason);
                // Its reply says whether the session can now go on.
                return Some(Queued { ticket, command: PendingCommand::Recover });
            }
            (PendingCommand::Resolve(..), None) if !self.met_trouble => {
                Err(Error::new(Code::NothingToResolve, "nothing in this session is unproven"))
            }
            // The caller still gets its handle, to resolve the session with.
            (PendingCommand::Open(changes), Some(error))
                if error.code() == Code::ReconciliationRequired =>
            {
                self.adopt(&changes);
                Err(error)
            }
            (_, Some(error)) => Err(error),
            (PendingCommand::Recover | PendingCommand::Resolve(..), None) => Ok(Reply::Done),
            (PendingCommand::Send { .. }, None) if self.state.has_open_work() => {
                Err(refusal::busy())
            }
            (PendingCommand::Open(changes), None) => {
                if !self.state.has_open_work() && !self.connect(&changes) {
                    return Some(Queued { ticket, command: PendingCommand::Open(changes) });
                }
                self.adopt(&changes);
                Ok(Reply::Done)
            }
            (PendingCommand::Send { turn, prompt, changes }, None) => {
                let settings = self.state.settings.with(&changes.settings);
                if let Some(spent) = self.budget_failure(&settings) {
                    self.adopt(&changes);
                    Ok(self.fail_unsent(turn, prompt, spent))
                } else if self.connect(&changes) {
                    self.check_price(&settings).map(|()| {
                        self.adopt(&changes);
                        Reply::Turn(self.dispatch(turn, prompt))
                    })
                } else {
                    return Some(Queued {
                        ticket,
                        command: PendingCommand::Send { turn, prompt, changes },
                    });
                }
            }
        };
        self.reply(ticket, response);
        None
    }

    /// How long the first command waits for the host to start, if it is a send with a limit.
    pub(super) fn start_limit(&self) -> Option<Duration> {
        let PendingCommand::Send { changes, .. } = &self.queue.front()?.command else {
            return None;
        };
        self.state.settings.with(&changes.settings).start_limit()
    }

    /// Gives up the send that has reached its [`start_limit`](Self::start_limit).
    pub(super) fn time_out_send(&mut self, reason: &str) {
        let Some(Queued { ticket, command: PendingCommand::Send { turn, prompt, .. } }) =
            self.queue.pop_front()
        else {
            return;
        };
        if self.state.has_open_work() || self.state.unproven.is_some() {
            return self.reply(ticket, Err(Error::new(Code::HostTimeout, reason)));
        }
        let reply = self.fail_unsent(turn, prompt, Failure::new(FailureKind::Timeout, reason));
        self.reply(ticket, Ok(reply));
        self.halt(Grace::none());
    }

    fn fail_unsent(&mut self, turn: TurnId, prompt: Prompt, failure: Failure) -> Reply {
        let mark = self.open_prompted_turn(turn, prompt);
        self.end_turn(turn, Outcome::failed(failure), false);
        Reply::Turn(mark)
    }

    /// The waiting sends of this prompt's key. Later ones find the key spent, and are never queued.
    pub(super) fn take_repeats(&mut self, prompt: &Prompt) -> VecDeque<Queued> {
        let Some(key) = prompt.get_key() else { return VecDeque::new() };
        let (repeats, others) = mem::take(&mut self.queue).into_iter().partition(|queued| {
            matches!(&queued.command, PendingCommand::Send { prompt, .. } if prompt.get_key() == Some(key))
        });
        self.queue = others;
        repeats
    }
}
