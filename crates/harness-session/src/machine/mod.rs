//! The session as a pure function: inputs and the time go in, records and effects come out.
//!
//! Each input changes what is known. [`Machine::advance`] then does whatever that state calls for,
//! so a session that was just loaded and one whose host just died recover through the same code.

mod activity;
mod commands;
mod connection;
mod limits;
mod notifications;
mod recovery;
mod reviews;
mod seen;
mod spending;
mod turns;

use std::{
    collections::{HashMap, VecDeque},
    mem,
    time::{Duration, Instant},
};

use collab_core::{CommandId, Error, ReviewId, TurnId};
use proc_group::{Grace, StopReport};

pub(crate) use self::spending::Shared;
use self::{
    activity::{Buffered, FIRST_BATCH_TIME},
    commands::Queued,
    connection::Link,
    notifications::Notifier,
    reviews::Asked,
    seen::Seen,
};
use crate::{
    Decision, Event, Failure, Notification, Notify, Prompt, Spent,
    command::{Mark, Request, Response, Ticket},
    host::{HostEvent, Launch, Opened, Profile, Recorded, TreeRecord},
    journal::{Record, State},
};

#[derive(Debug)]
pub(crate) enum Input {
    Request(Ticket, Box<Request>),
    /// A request that the driver has answered without the machine's help.
    Settled(Ticket, Response),
    /// The last handle is gone.
    Abandoned,
    Host(HostEvent),
    Started(Result<TreeRecord, Error>),
    Opened(Result<Opened, Error>),
    HistoryRead(Result<Vec<Recorded>, Error>),
    /// The send of a prompt or a steer has returned.
    Sent(TurnId, Result<(), Error>),
    /// An interrupt's call has returned, which proves nothing either way.
    Acknowledged,
    Answered(ReviewId, Result<(), Error>),
    Stopped(Result<StopReport, Error>),
    Shared(Shared),
    Notified(Result<(), Error>),
}

/// To be performed only once the step's records are committed.
#[derive(Debug)]
pub(crate) enum Effect {
    Start(Box<Launch>, Box<Profile>),
    Open,
    ReadHistory(Vec<TurnId>),
    Send(TurnId, Prompt),
    Steer {
        turn: TurnId,
        steer: TurnId,
        prompt: Prompt,
    },
    Interrupt(TurnId),
    Answer {
        review: ReviewId,
        request: String,
        decision: Decision,
    },
    /// With the last report on this tree, whose survivors the next must still cover.
    Stop(TreeRecord, Grace, Option<Box<StopReport>>),
    Forget(TreeRecord),
    Notify(Box<(Notify, Notification)>),
    Reply(CommandId, Response),
}

impl Effect {
    /// For the log, which gets no prompt and no decision.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Start(..) => "start",
            Self::Open => "open",
            Self::ReadHistory(_) => "read history",
            Self::Send(..) => "send",
            Self::Steer { .. } => "steer",
            Self::Interrupt(_) => "interrupt",
            Self::Answer { .. } => "answer",
            Self::Stop(..) => "stop",
            Self::Forget(_) => "forget",
            Self::Notify(_) => "notify",
            Self::Reply(..) => "reply",
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Step {
    pub records: Vec<Record>,
    pub spent_keys: Vec<(String, Mark)>,
    /// To be added to the shared budget, in the same commit.
    pub spent: Spent,
    pub effects: Vec<Effect>,
    /// A record that loading would refuse. Nothing of such a step may be committed.
    pub fault: Option<&'static str>,
}

#[derive(Debug)]
pub(crate) struct Machine {
    state: State,
    step: Step,
    now: Instant,
    link: Link,
    /// Commands that wait for a host, or for a send to return.
    queue: VecDeque<Queued>,
    stoppers: Vec<Ticket>,
    /// Whether the tree is to be stopped once its turns have ended.
    stop_wanted: bool,
    /// When a caller last asked for a stop.
    stop_asked: Instant,
    /// The first proof since a stop was wanted. Later ones only cover the host that recovery ran.
    first_proof: Option<StopReport>,
    closing: Closing,
    /// Commands of the inbox that a close leaves unanswered, for the next holder.
    passed_on: Vec<Ticket>,
    /// Why recovery is not tried again until a caller asks.
    blocked: Option<Error>,
    /// Whether this holder found anything to recover or resolve.
    met_trouble: bool,
    /// The prompt or steer whose send has not returned.
    writing: Option<TurnId>,
    /// The reviews of this connection that have no decision yet.
    requests: Vec<Asked>,
    notifier: Notifier,
    shared: Shared,
    /// The host's model, if the host reports no cost.
    priced_model: Option<String>,
    seen: Seen,
    buffered: Option<Buffered>,
    batch_time: Duration,
    diagnostics: usize,
    /// How much output of each running tool has been recorded.
    streamed: HashMap<String, usize>,
    /// What the host had to say when it opened, for its first turn.
    notices: Vec<String>,
    /// Why the host is trying again, if that is all it has done since its last sign of life.
    retrying: Option<Failure>,
    turn_began: Instant,
    last_heard: Instant,
    interrupted_at: Option<Instant>,
    idle_since: Instant,
    /// When the host last finished what a caller had asked of it.
    kept_since: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Closing {
    No,
    /// Close, unless the stop is unproven and the caller should keep the handle.
    IfStopped,
    /// Nobody is left to keep a handle.
    Regardless,
}

impl Machine {
    /// Takes over a loaded session as process `pid`, from a worker that may have left a `failure`.
    pub(crate) fn new(
        state: State,
        pid: u32,
        worker: bool,
        failure: Option<Error>,
        now: Instant,
    ) -> Self {
        let mut machine = Self {
            met_trouble: !state.is_at_rest(),
            state,
            step: Step::default(),
            now,
            link: Link::Down,
            queue: VecDeque::new(),
            stoppers: Vec::new(),
            stop_wanted: false,
            stop_asked: now,
            first_proof: None,
            closing: Closing::No,
            passed_on: Vec::new(),
            blocked: None,
            writing: None,
            requests: Vec::new(),
            notifier: Notifier::default(),
            shared: Shared::default(),
            priced_model: None,
            seen: Seen::default(),
            buffered: None,
            batch_time: FIRST_BATCH_TIME,
            diagnostics: 0,
            streamed: HashMap::new(),
            notices: Vec::new(),
            retrying: None,
            turn_began: now,
            last_heard: now,
            interrupted_at: None,
            idle_since: now,
            kept_since: now,
        };
        machine.emit(Event::Acquired { pid, worker });
        if let Some(cause) = failure.filter(|cause| machine.state.failure.as_ref() != Some(cause)) {
            machine.emit(Event::WorkerFailed { cause });
        }
        machine.withdraw_reviews(|_| true);
        machine.withdraw_undelivered();
        machine
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn handle(&mut self, input: Input, now: Instant) {
        self.now = now;
        match input {
            Input::Request(ticket, request) => self.on_request(ticket, *request),
            Input::Settled(ticket, response) => self.reply(ticket, response),
            Input::Abandoned => self.begin_stop(None, Closing::Regardless),
            Input::Host(event) => self.on_host_event(event),
            Input::Started(result) => self.on_started(result),
            Input::Opened(result) => self.on_opened(result),
            Input::HistoryRead(result) => self.on_history(result),
            Input::Sent(id, result) => self.on_sent(id, result),
            Input::Acknowledged => {}
            Input::Answered(review, result) => self.on_answered(review, result),
            Input::Stopped(result) => self.on_stopped(result),
            Input::Shared(shared) => self.shared = shared,
            Input::Notified(result) => self.on_notified(result),
        }
    }

    /// Does what the inputs so far and the time call for, and hands over all that they produced.
    pub(crate) fn advance(&mut self, now: Instant) -> Step {
        self.now = now;
        self.enforce_limits();
        self.enforce_budget();
        self.advance_link();
        self.send_notifications();
        mem::take(&mut self.step)
    }

    /// A record that stands for all before it. It must be the next one committed.
    pub(crate) fn checkpoint(&mut self) -> Record {
        self.state.seq += 1;
        Record::Checkpoint(Box::new(self.state.clone()))
    }

    /// Whether the holder has nothing left to do, and gives the lease back.
    pub(crate) fn may_leave(&self) -> bool {
        let finished =
            matches!(self.link, Link::Down) && self.queue.is_empty() && !self.stop_wanted;
        let may_go = self.state.held_by_worker && !self.has_survivors();
        finished && !self.is_notifying() && (may_go || self.is_closing())
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.closing != Closing::No
    }

    fn has_survivors(&self) -> bool {
        self.state.tree.is_some()
            && self.state.last_stop.as_ref().is_some_and(|stop| !stop.survivors().is_empty())
    }

    fn emit(&mut self, event: Event) {
        self.record(Record::Event(event));
    }

    fn record(&mut self, record: Record) {
        self.flush_buffered();
        self.step.fault = self.step.fault.or(self.state.apply(&record).err());
        self.step.records.push(record);
    }

    fn perform(&mut self, effect: Effect) {
        self.step.effects.push(effect);
    }

    fn reply(&mut self, ticket: Ticket, response: Response) {
        match ticket {
            Ticket::Local(id) => self.perform(Effect::Reply(id, response)),
            Ticket::Inbox { position, id } => {
                self.record(Record::Handled { position, command: id, response })
            }
        }
    }
}
