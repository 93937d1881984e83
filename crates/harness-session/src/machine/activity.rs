//! Taking in the host's events.

use std::{
    hash::Hash,
    time::{Duration, Instant},
};

use collab_core::TurnId;

use super::{Machine, connection::Link, seen::Sighting};
use crate::{
    Denial, Event, Failure, Origin, SteerFate, ToolResult,
    host::{Activity, HostEvent},
    journal::Record,
    nesting,
};

/// Deltas are merged for a time, or up to a size. The time doubles with each batch of a turn, so
/// that its first words show at once and a long answer costs few commits.
pub(super) const FIRST_BATCH_TIME: Duration = Duration::from_millis(25);
const LONGEST_BATCH_TIME: Duration = Duration::from_millis(100);
const BATCH_BYTES: usize = 64 * 1024;

const MAX_DIAGNOSTICS_PER_TURN: usize = 100;
const MAX_DIAGNOSTIC_BYTES: usize = 4096;
const MAX_OPEN_TURNS: usize = 16;
const MAX_DENIALS_PER_TURN: usize = 100;
const MAX_DENIAL_BYTES: usize = 512;

#[derive(Debug)]
pub(super) struct Buffered {
    turn: TurnId,
    channel: Channel,
    text: String,
    pub due: Instant,
}

#[derive(Debug, PartialEq)]
enum Channel {
    Text,
    Reasoning,
    Tool(String),
}

impl Machine {
    pub(super) fn on_host_event(&mut self, event: HostEvent) {
        match self.link {
            Link::Up(_) | Link::Stopping { listening: true, .. } => {}
            Link::Connecting { .. } => return self.hold_early(event),
            Link::Down | Link::Stopping { .. } => return,
        }
        // Neither noise nor a retry is a sign that the turn is getting anywhere.
        match &event {
            HostEvent::Activity(_, Activity::Notice(notice)) if notice.retrying => {
                self.retrying = Some(Failure::new(notice.kind, &notice.message));
            }
            HostEvent::Diagnostic(_) | HostEvent::Activity(_, Activity::Notice(_)) => {}
            _ => {
                self.last_heard = self.now;
                self.retrying.take_if(|_| self.interrupted_at.is_none());
            }
        }
        // Whatever happens under a steer's id shows that it runs as its own turn.
        if let HostEvent::TurnBegan(id)
        | HostEvent::Activity(id, _)
        | HostEvent::TurnEnded(id, _)
        | HostEvent::Review { turn: id, .. } = &event
        {
            self.settle_steer(*id, SteerFate::OwnTurn);
        }
        match event {
            HostEvent::TurnBegan(turn) => self.send_interrupt(turn),
            HostEvent::HostTurnBegan(turn) => self.on_host_turn(turn),
            HostEvent::Activity(turn, activity) => self.on_activity(turn, activity),
            HostEvent::Review { turn, request, subject } => self.on_review(turn, request, *subject),
            HostEvent::ReviewWithdrawn(request) => self.on_review_withdrawn(&request),
            HostEvent::SteerSettled(steer, fate) => self.settle_steer(steer, fate),
            HostEvent::TurnEnded(turn, outcome) => self.end_turn(turn, *outcome, false),
            HostEvent::ConversationChanged(native_id) => {
                if self.state.native_id.as_ref() != Some(&native_id) {
                    self.emit(Event::ConversationChanged { native_id });
                }
            }
            HostEvent::Diagnostic(text) => self.on_diagnostic(text),
            HostEvent::Exited(reason) => self.lose_connection(reason),
        }
    }

    fn on_host_turn(&mut self, turn: TurnId) {
        if self.seen.sight(("turn", turn), ()) != Sighting::First || self.state.turn(turn).is_some()
        {
            return;
        }
        if self.state.turns.len() >= MAX_OPEN_TURNS {
            return self.lose_connection(format!(
                "the host has begun over {MAX_OPEN_TURNS} turns and ended none"
            ));
        }
        self.open_turn(turn, Origin::Host, None);
    }

    fn on_activity(&mut self, turn: TurnId, activity: Activity) {
        let just_ended = self.state.last_turn.is_some_and(|last| last.turn == turn);
        if self.state.turn(turn).is_none()
            && !(just_ended && matches!(activity, Activity::ToolEnded(_)))
        {
            return;
        }
        match activity {
            Activity::Text(text) => self.buffer(turn, Channel::Text, text),
            Activity::Reasoning(text) => self.buffer(turn, Channel::Reasoning, text),
            Activity::ToolOutput { call, mut text } => {
                let streamed = self.streamed.entry(call.clone()).or_default();
                let room = (ToolResult::MAX_OUTPUT_BYTES / 2).saturating_sub(*streamed);
                *streamed = streamed.saturating_add(text.len());
                text.truncate(text.floor_char_boundary(room));
                self.buffer(turn, Channel::Tool(call), text);
            }
            Activity::Message { id, text } => {
                if self.is_news(turn, "message", &id, &text) {
                    self.emit(Event::Message { turn, text });
                }
            }
            Activity::ToolStarted(mut tool) => {
                nesting::flatten(&mut tool.input);
                if self.is_news(turn, "call", &tool.call, (&tool.name, &tool.input)) {
                    self.emit(Event::ToolStarted { turn, tool });
                }
            }
            Activity::ToolEnded(mut tool) => {
                self.streamed.remove(&tool.call);
                tool.shorten();
                if self.is_news(turn, "result", &tool.call, (tool.ok, &tool.output)) {
                    self.emit(Event::ToolEnded { turn, tool });
                }
            }
            Activity::Denied(denial) => self.note_denial(turn, *denial),
            Activity::Notice(notice) => self.emit(Event::Notice { turn, notice }),
            Activity::Used(usage) => self.on_used(turn, usage),
            Activity::Working => {}
        }
    }

    pub(super) fn note_denial(&mut self, turn: TurnId, mut denial: Denial) {
        let Some(denied) = self.state.turn(turn).map(|open| &open.denied) else { return };
        let is_known = denial.call.is_some() && denied.iter().any(|it| it.call == denial.call);
        if !is_known && denied.len() < MAX_DENIALS_PER_TURN {
            for text in [&mut denial.summary, &mut denial.reason] {
                text.truncate(text.floor_char_boundary(MAX_DENIAL_BYTES));
            }
            self.record(Record::Denied { turn, denial });
        }
    }

    fn is_news(&mut self, turn: TurnId, kind: &str, id: &str, content: impl Hash) -> bool {
        let sighting = self.seen.sight((turn, kind, id), content);
        if sighting == Sighting::Altered {
            self.emit(Event::Conflict { turn, id: id.to_owned() });
        }
        sighting == Sighting::First
    }

    fn on_diagnostic(&mut self, mut text: String) {
        self.diagnostics = self.diagnostics.saturating_add(1);
        if self.diagnostics <= MAX_DIAGNOSTICS_PER_TURN {
            text.truncate(text.floor_char_boundary(MAX_DIAGNOSTIC_BYTES));
            self.emit(Event::Diagnostic { text });
        }
    }

    fn buffer(&mut self, turn: TurnId, channel: Channel, text: String) {
        match &mut self.buffered {
            _ if text.is_empty() => {}
            Some(buffered) if buffered.turn == turn && buffered.channel == channel => {
                buffered.text.push_str(&text)
            }
            _ => {
                self.flush_buffered();
                let due = self.now + self.batch_time;
                self.buffered = Some(Buffered { turn, channel, text, due });
                self.batch_time = (self.batch_time * 2).min(LONGEST_BATCH_TIME);
            }
        }
        if self.buffered.as_ref().is_some_and(|buffered| buffered.text.len() >= BATCH_BYTES) {
            self.flush_buffered();
        }
    }

    pub(super) fn flush_buffered(&mut self) {
        let Some(Buffered { turn, channel, text, .. }) = self.buffered.take() else { return };
        self.emit(match channel {
            Channel::Text => Event::TextDelta { turn, text },
            Channel::Reasoning => Event::ReasoningDelta { turn, text },
            Channel::Tool(call) => Event::ToolOutput { turn, call, text },
        });
    }
}
