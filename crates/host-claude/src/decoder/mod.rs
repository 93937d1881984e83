//! Turns the host's messages into neutral events. It does no I/O.

mod activity;
mod meter;
pub(crate) mod outcome;
mod requests;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::{BTreeSet, HashMap};

use collab_core::TurnId;
use harness_session::host::{Activity, HostEvent, parse_line};
use serde_json::Value;

use crate::{
    review::Pending,
    wire::{
        inbound::{Ask, Inbound, Reply, UsageReport},
        outbound,
    },
};
pub(crate) use turns::Sent;
use turns::Turns;

/// How much of a line a diagnostic keeps.
const DIAGNOSTIC_BYTES: usize = 64 * 1024;
/// The id of every request for the cost so far.
const COST: &str = "cost";

/// What a message calls for.
#[derive(Debug)]
pub(crate) enum Step {
    Emit(HostEvent),
    /// Describe the request, which may take a look at a file, and emit it as a review.
    Review {
        turn: TurnId,
        request: String,
        ask: Box<Ask>,
    },
    /// Hold this tool call against the user's declines, and answer the hook with this id.
    Gate {
        id: Value,
        call: Box<Ask>,
    },
    /// Write this line to the host.
    Write(Value),
    /// Hand this to whoever waits for it.
    Reply(Reply),
}

#[derive(Debug)]
struct Call {
    turn: TurnId,
    name: String,
    summary: String,
}

/// All that must be remembered between the lines of one connection.
#[derive(Debug, Default)]
pub(crate) struct Decoder {
    turns: Turns,
    pub(crate) meter: meter::Meter,
    /// The conversation that the host is in.
    conversation: String,
    /// The tool calls that run.
    calls: HashMap<String, Call>,
    /// The turn behind each call whose work goes on in the background.
    tasks: HashMap<String, TurnId>,
    /// Requests that wait for a decision, by our name for them.
    reviews: HashMap<String, Pending>,
    failed_servers: BTreeSet<String>,
    /// The last number given to a review or a message.
    serial: u64,
    /// Why the host gave up before it was ready: its code, and its words.
    pub(crate) startup_failure: Option<(String, String)>,
}

impl Decoder {
    pub(crate) fn new(conversation: String) -> Self {
        Self { conversation, ..Self::default() }
    }

    /// Notes an id before it is written to the host.
    pub(crate) fn expect(&mut self, id: TurnId, sent: Sent) {
        self.turns.expect(id, sent);
    }

    /// Whether the host may still work on this turn.
    pub(crate) fn is_open(&self, turn: TurnId) -> bool {
        self.turns.is_open(turn)
    }

    pub(crate) fn conversation(&self) -> &str {
        &self.conversation
    }

    /// Takes `message`, which is what [`Inbound::parse`] made of `line`.
    pub(crate) fn decode(&mut self, message: Option<Inbound>, line: &[u8], steps: &mut Vec<Step>) {
        let Some(message) = message else { return diagnose(line, steps) };
        if let Inbound::Text(_)
        | Inbound::Reasoning(_)
        | Inbound::Assistant(_)
        | Inbound::Request(_) = message
        {
            self.turns.show_work(steps);
        }
        match message {
            Inbound::MessageEnd { is_cut, output_tokens } => {
                if is_cut {
                    self.turns.clues.answer.cut();
                }
                let rest = self.meter.end(output_tokens);
                self.count(rest, steps);
            }
            Inbound::Text(text) => self.act(Activity::Text(text), steps),
            Inbound::Reasoning(text) => self.act(Activity::Reasoning(text), steps),
            Inbound::Progress => self.act(Activity::Working, steps),
            Inbound::Assistant(said) => self.assistant(*said, line, steps),
            Inbound::User(said) => self.tool_results(*said, steps),
            Inbound::Lifecycle(lifecycle) => self.turns.advance(&lifecycle, steps),
            Inbound::System(system) => self.system(*system, line, steps),
            Inbound::RateLimit(limit) => self.rate_limit(&limit, steps),
            Inbound::Result(mut result) => {
                if let Some(reason) = result.startup_failure_reason.take() {
                    self.startup_failure = Some((reason, result.errors.join("; ")));
                    return;
                }
                self.follow(&result.session_id, steps);
                self.denials(std::mem::take(&mut result.permission_denials), steps);
                self.meter.reach(result.total_cost_usd);
                if !self.turns.end(*result, steps) {
                    diagnose(line, steps);
                }
                let Self { calls, tasks, turns, .. } = self;
                calls.retain(|_, Call { turn, .. }| {
                    turns.is_open(*turn) || tasks.values().any(|owner| owner == turn)
                });
            }
            Inbound::Request(request) => self.request(*request, line, steps),
            Inbound::RequestCancelled(request) => self.withdraw(&request.request_id, steps),
            Inbound::Reply(reply) if reply.request_id == COST => {
                let report = reply
                    .response
                    .and_then(|it| parse_line::<UsageReport>(it.get().as_bytes()).ok());
                if let Some(usage) =
                    report.and_then(|report| self.meter.reach(report.session.total_cost_usd))
                {
                    self.act(Activity::Used(usage), steps);
                }
            }
            Inbound::Reply(reply) => steps.push(Step::Reply(reply)),
            Inbound::Ignored => {}
        }
    }

    /// The host tells a request's cost only when it is asked.
    fn count(&self, usage: harness_session::Usage, steps: &mut Vec<Step>) {
        self.act(Activity::Used(usage), steps);
        if self.meter.cost.is_some() {
            steps.push(Step::Write(outbound::request(COST, outbound::get_usage())));
        }
    }

    fn act(&self, activity: Activity, steps: &mut Vec<Step>) {
        if let Some(turn) = self.turns.running() {
            steps.push(Step::Emit(HostEvent::Activity(turn, activity)));
        }
    }

    /// `/clear` moves the host to a new conversation.
    fn follow(&mut self, conversation: &str, steps: &mut Vec<Step>) {
        if !conversation.is_empty() && conversation != self.conversation {
            conversation.clone_into(&mut self.conversation);
            steps.push(Step::Emit(HostEvent::ConversationChanged(conversation.to_owned())));
        }
    }

    fn next_serial(&mut self) -> String {
        self.serial += 1;
        self.serial.to_string()
    }
}

fn diagnose(line: &[u8], steps: &mut Vec<Step>) {
    let line = line.trim_ascii();
    if !line.is_empty() {
        let kept = String::from_utf8_lossy(&line[..line.len().min(DIAGNOSTIC_BYTES)]);
        steps.push(Step::Emit(HostEvent::Diagnostic(kept.into_owned())));
    }
}
