//! From the server's events to the session's. It does no I/O.

use std::{collections::VecDeque, mem};

use collab_core::{Code, Error, TurnId};
use harness_session::{
    SteerFate,
    host::{Activity, HostEvent},
};

use super::{
    failure::{self, Limit},
    reviews::Reviews,
    turn::{Turn, growth},
};
use crate::app_server::{
    Event, ServerRequest,
    protocol::{Ask, Item, ItemEvent, Notification, RawMessage, Tokens, TurnEvent},
};

/// Notifications that tell a session nothing new.
pub(super) const MUTED: [&str; 11] = [
    "thread/started",
    "thread/status/changed",
    "thread/readState/changed",
    "thread/settings/updated",
    "thread/goal/cleared",
    "thread/unarchived",
    "turn/diff/updated",
    "item/reasoning/summaryPartAdded",
    "account/updated",
    "skills/changed",
    "remoteControl/status/changed",
];
const SIGNS_OF_LIFE: [&str; 6] = [
    "turn/plan/updated",
    "item/plan/delta",
    "item/commandExecution/terminalInteraction",
    "item/fileChange/patchUpdated",
    "item/mcpToolCall/progress",
    "hook/started",
];
/// A command can end, or ask for approval, this many turns after its own.
const TURNS_KEPT: usize = 64;
const MOST_HELD: usize = 4096;

#[derive(Default)]
pub(super) struct Translator {
    thread: Option<String>,
    /// The prompt whose turn has no known id yet.
    sending: Option<TurnId>,
    /// What waits until it is known whose thread or turn it is about.
    held: Vec<Event>,
    turns: VecDeque<Turn>,
    pub(super) reviews: Reviews,
    total_tokens: Option<Tokens>,
    limit: Option<Limit>,
    out: Vec<HostEvent>,
}

impl Translator {
    /// Takes events, and moves all that there is to say into the empty `ready`.
    pub(super) fn advance(
        &mut self,
        events: impl Iterator<Item = Event>,
        ready: &mut Vec<HostEvent>,
    ) {
        events.for_each(|event| self.receive(event));
        mem::swap(&mut self.out, ready);
    }

    pub(super) fn opened(&mut self, thread: &str) {
        self.thread = Some(thread.to_owned());
        self.release();
    }

    pub(super) fn sending(&mut self, turn: TurnId) -> Result<(), Error> {
        // Codex would take the prompt for a steer.
        if self.turns.back().is_some_and(|turn| !turn.ended) {
            return Err(Error::new(Code::Busy, "codex is running another turn"));
        }
        self.sending = Some(turn);
        Ok(())
    }

    /// The request for `turn` is over, with the server's id for the turn if it gave one.
    pub(super) fn sent(&mut self, turn: TurnId, native: Option<&str>) {
        if self.sending.take_if(|sending| *sending == turn).is_some() {
            if let Some(native) = native {
                self.remember(Turn::sent(turn, native));
            }
            self.release();
        }
    }

    /// The server's id of a turn that has not ended.
    pub(super) fn running(&self, id: TurnId) -> Option<String> {
        self.turns.iter().find(|turn| turn.id == id && !turn.ended).map(|turn| turn.native.clone())
    }

    pub(super) fn steering(&mut self, id: TurnId, steer: TurnId) -> Result<String, Error> {
        let turn = self.turns.iter_mut().find(|turn| turn.id == id && !turn.ended);
        let turn = turn.ok_or_else(|| Error::new(Code::NotRunning, "the turn has ended"))?;
        turn.steers.push(steer);
        Ok(turn.native.clone())
    }

    /// Whether the steer's fate was still open.
    pub(super) fn forget_steer(&mut self, steer: TurnId) -> bool {
        self.turns.iter_mut().any(|turn| turn.take_steer(steer))
    }

    fn receive(&mut self, event: Event) {
        if let Some((turn, native)) = self.echo(&event) {
            self.sent(turn, Some(&native));
        }
        match event {
            Event::Exited(last_words) => self.give_up(last_words),
            event if !self.must_wait(&event) => self.translate(event),
            _ if self.held.len() == MOST_HELD => {
                self.give_up(format!(
                    "codex sent {MOST_HELD} events before the reply that they follow"
                ));
            }
            event => self.held.push(event),
        }
    }

    /// The prompt being sent, and its turn, if this event is its user message.
    fn echo(&self, event: &Event) -> Option<(TurnId, String)> {
        let sending = self.sending?;
        let Event::Notification(
            Notification::ItemStarted(event) | Notification::ItemCompleted(event),
        ) = event
        else {
            return None;
        };
        let Item::UserMessage(message) = &event.item else { return None };
        let ours = self.is_ours(&event.thread_id) && message.client_id == Some(sending.to_string());
        ours.then(|| (sending, event.turn_id.clone()))
    }

    fn must_wait(&self, event: &Event) -> bool {
        match event {
            Event::Notification(Notification::Other(_)) | Event::Unreadable(_) => false,
            // A request is answered even then: the reply that is awaited may depend on it.
            Event::Request(_) => !self.held.is_empty() && self.thread.is_some(),
            _ => self.thread.is_none() || self.sending.is_some(),
        }
    }

    fn release(&mut self) {
        for event in mem::take(&mut self.held) {
            self.translate(event);
        }
    }

    /// Held events are dropped, since nothing proves whose they are. History settles their turn.
    fn give_up(&mut self, why: String) {
        self.held.clear();
        self.out.push(HostEvent::Exited(why));
    }

    fn translate(&mut self, event: Event) {
        match event {
            Event::Notification(notification) => self.notified(notification),
            Event::Request(request) => self.asked(request),
            Event::Unreadable(line) => self.out.push(HostEvent::Diagnostic(line)),
            // It may have been a request or the turn's end, for which the session would wait for ever.
            Event::Oversized(limit) if self.turns.back().is_some_and(|turn| !turn.ended) => {
                self.give_up(format!("codex wrote a message of more than {limit} bytes"));
            }
            Event::Oversized(_) => {}
            Event::Exited(last_words) => self.give_up(last_words),
        }
    }

    fn notified(&mut self, notification: Notification) {
        match notification {
            Notification::MessageDelta(event) => {
                self.act(&event.thread_id, &event.turn_id, |turn| turn.text(event.delta));
            }
            Notification::ReasoningDelta(event) => {
                self.act(&event.thread_id, &event.turn_id, |_| {
                    Some(Activity::Reasoning(event.delta))
                });
            }
            Notification::OutputDelta(event) => {
                let output = Activity::ToolOutput { call: event.item_id, text: event.delta };
                self.act(&event.thread_id, &event.turn_id, |_| Some(output));
            }
            Notification::TurnStarted(event) => self.turn_started(&event),
            Notification::TurnCompleted(event) => self.turn_completed(*event),
            Notification::ItemStarted(event) => self.item(*event, false),
            Notification::ItemCompleted(event) => self.item(*event, true),
            Notification::TokenUsage(event) if self.is_ours(&event.thread_id) => {
                let before = self.total_tokens.replace(event.token_usage.total);
                if let Some(turn) = self.turn(&event.thread_id, &event.turn_id) {
                    let used = HostEvent::Activity(
                        turn.id,
                        Activity::Used(turn.count(before, &event.token_usage)),
                    );
                    self.out.push(used);
                }
            }
            // A sub-agent's.
            Notification::TokenUsage(event) => {
                self.say_now(Activity::Used(growth(Tokens::default(), event.token_usage.last)))
            }
            Notification::Error(event) if event.will_retry => {
                let notice = Activity::Notice(Box::new(failure::retry(&event.error, self.limit)));
                self.act(&event.thread_id, &event.turn_id, |_| Some(notice));
            }
            Notification::HookCompleted(event) => {
                let is_ours = self.is_ours(&event.thread_id);
                let turn = self.turns.back_mut().filter(|turn| is_ours && !turn.ended);
                let activity = turn.map_or(Activity::Working, |turn| turn.hook(event.run));
                self.say_now(activity);
            }
            Notification::RateLimits(event) => {
                let before = mem::replace(&mut self.limit, Limit::of(&event.rate_limits));
                if let Some(notice) = self.limit.and_then(|limit| limit.notice(before)) {
                    self.say_now(Activity::Notice(Box::new(notice)));
                }
            }
            Notification::RequestResolved(event) => {
                let withdrawn = self.reviews.withdraw(|open| {
                    open.request.as_ref().is_some_and(|it| *it.id() == event.request_id)
                });
                self.out.extend(withdrawn);
            }
            Notification::ThreadUnloaded(event) if self.is_ours(&event.thread_id) => {
                self.give_up("codex unloaded the thread".to_owned());
            }
            Notification::Other(message) => self.other(&message),
            // An error that is final comes again with the turn's end.
            Notification::Error(_) | Notification::ThreadUnloaded(_) => {}
        }
    }

    fn other(&mut self, RawMessage { method, params }: &RawMessage) {
        if method == "turn/completed" {
            self.give_up(format!("codex ended a turn in a way that cannot be read: {params:.500}"));
        } else if SIGNS_OF_LIFE.contains(&method.as_str()) {
            self.say_now(Activity::Working);
        } else if !MUTED.contains(&method.as_str()) {
            self.out.push(HostEvent::Diagnostic(format!("{method} {params}")));
        }
    }

    fn turn_started(&mut self, TurnEvent { thread_id, turn: started }: &TurnEvent) {
        if !self.is_ours(thread_id) {
            return;
        }
        match self.turn(thread_id, &started.id) {
            Some(Turn { id, ended: false, sent: true, .. }) => {
                let began = HostEvent::TurnBegan(*id);
                self.out.push(began);
            }
            Some(_) => {}
            None => {
                let turn = Turn::unasked(thread_id, &started.id);
                self.out.push(HostEvent::HostTurnBegan(turn.id));
                self.remember(turn);
            }
        }
    }

    fn turn_completed(&mut self, TurnEvent { thread_id, turn: ended }: TurnEvent) {
        let limit = self.limit;
        let Some(turn) = self.turn(&thread_id, &ended.id).filter(|turn| !turn.ended) else {
            return;
        };
        let (id, steers, outcome) = (turn.id, mem::take(&mut turn.steers), turn.end(ended, limit));
        let dropped = |steer| HostEvent::SteerSettled(steer, SteerFate::Dropped);
        self.out.extend(steers.into_iter().map(dropped));
        // Codex declines them itself, but says so only later.
        self.out.extend(self.reviews.withdraw(|open| open.turn == id && open.is_own));
        self.out.push(HostEvent::TurnEnded(id, Box::new(outcome)));
    }

    fn item(&mut self, ItemEvent { thread_id, turn_id, item }: ItemEvent, completed: bool) {
        match item {
            Item::UserMessage(message) => {
                let Some(turn) = self.turn(&thread_id, &turn_id) else { return };
                let id = message.client_id.as_deref().map(str::parse);
                turn.goes_on = false;
                if !mem::replace(&mut turn.prompted, true) && turn.sent && id.is_none() {
                    let why = "codex does not keep the ids of prompts, so no turn could be \
                               recovered; upgrade it";
                    self.give_up(why.to_owned());
                } else if let Some(Ok(steer)) = id
                    && completed
                    && turn.take_steer(steer)
                {
                    self.out.push(HostEvent::SteerSettled(steer, SteerFate::Absorbed));
                }
            }
            Item::Other(other) if !super::tools::is_known(&other.kind) => {
                self.out.extend(completed.then_some(HostEvent::Diagnostic(other.json)));
                self.say_now(Activity::Working);
            }
            item => {
                self.reviews.note(&item, completed);
                let turn = self
                    .turn(&thread_id, &turn_id)
                    .filter(|turn| completed && !turn.ended)
                    .map(|turn| turn.id);
                let review = match (&item, turn) {
                    (Item::AgentMessage(message), Some(turn)) => self
                        .reviews
                        .open_questions(message.questions.as_deref().unwrap_or_default(), turn),
                    _ => None,
                };
                self.act(&thread_id, &turn_id, |turn| turn.item(item, completed));
                self.out.extend(review);
            }
        }
    }

    /// A request that is not kept as a review is dropped, which replies with an error.
    fn asked(&mut self, request: ServerRequest) {
        let ask = request.ask();
        let own = ask.thread_id().zip(ask.turn_id());
        let own = own.and_then(|(thread, turn)| Some(self.turn(thread, turn)?.id));
        // A sub-agent's request, or an MCP server's, belongs to the latest turn.
        let turn = own.or(self.turns.back().map(|turn| turn.id));
        let unknown = match ask {
            Ask::Other(RawMessage { method, params }) => format!("{method} {params}"),
            _ => "codex asked for a decision outside any turn".to_owned(),
        };
        let review = turn.and_then(|turn| self.reviews.open(request, turn, own.is_some()));
        self.out.push(review.unwrap_or(HostEvent::Diagnostic(unknown)));
    }

    /// What another thread does, as a sub-agent, is only a sign of life.
    fn act(&mut self, thread: &str, native: &str, act: impl FnOnce(&mut Turn) -> Option<Activity>) {
        match self.turn(thread, native) {
            Some(turn) => {
                let event = act(turn).map(|activity| HostEvent::Activity(turn.id, activity));
                self.out.extend(event);
            }
            None => self.say_now(Activity::Working),
        }
    }

    fn say_now(&mut self, activity: Activity) {
        if let Some(turn) = self.turns.back().filter(|turn| !turn.ended) {
            self.out.push(HostEvent::Activity(turn.id, activity));
        }
    }

    fn is_ours(&self, thread: &str) -> bool {
        self.thread.as_deref() == Some(thread)
    }

    fn turn(&mut self, thread: &str, native: &str) -> Option<&mut Turn> {
        let ours = self.is_ours(thread);
        self.turns.iter_mut().rev().find(|turn| ours && turn.native == native)
    }

    fn remember(&mut self, turn: Turn) {
        if self.turns.len() == TURNS_KEPT {
            self.turns.pop_front();
        }
        self.turns.push_back(turn);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app_server::decode::{Message, decode};

    const TURN: &str = r#"{"method":"turn/started","params":{"threadId":"t","turn":{"id":"u","status":"inProgress","items":[]}}}
{"method":"item/started","params":{"threadId":"t","turnId":"u","item":{"type":"commandExecution","id":"c","command":"ls","cwd":"/","status":"inProgress"}}}
{"method":"item/commandExecution/outputDelta","params":{"threadId":"t","turnId":"u","itemId":"c","delta":"out"}}
{"id":1,"method":"item/commandExecution/requestApproval","params":{"threadId":"t","turnId":"u","itemId":"c","command":"ls"}}
{"method":"item/completed","params":{"threadId":"t","turnId":"u","item":{"type":"commandExecution","id":"c","command":"ls","cwd":"/","status":"completed","exitCode":0,"aggregatedOutput":"out"}}}
{"method":"item/agentMessage/delta","params":{"threadId":"t","turnId":"u","itemId":"m","delta":"done"}}
{"method":"item/completed","params":{"threadId":"t","turnId":"u","item":{"type":"agentMessage","id":"m","text":"done"}}}
{"method":"thread/tokenUsage/updated","params":{"threadId":"t","turnId":"u","tokenUsage":{"total":{"inputTokens":9,"cachedInputTokens":2,"outputTokens":5,"reasoningOutputTokens":1,"totalTokens":14},"last":{"inputTokens":9,"cachedInputTokens":2,"outputTokens":5,"reasoningOutputTokens":1,"totalTokens":14}}}}
{"method":"account/rateLimits/updated","params":{"rateLimits":{"primary":{"usedPercent":100,"resetsAt":60}}}}
{"method":"error","params":{"threadId":"t","turnId":"u","willRetry":true,"error":{"message":"no","codexErrorInfo":{"httpConnectionFailed":{"httpStatusCode":429}}}}}
{"method":"turn/completed","params":{"threadId":"t","turn":{"id":"u","status":"completed","items":[]}}}
{"id":2,"error":{"code":-32600,"message":"no"}}"#;

    /// How often the turn ends.
    fn ends(output: &[u8]) -> usize {
        let (mut translator, mut told, turn) =
            (Translator::default(), Vec::new(), TurnId::random());
        translator.opened("t");
        translator.sending(turn).unwrap();
        translator.sent(turn, Some("u"));
        let events =
            output.split(|&byte| byte == b'\n').filter_map(|line| match decode(line.to_vec())? {
                Message::Notification(notification) => Some(Event::Notification(notification)),
                _ => None,
            });
        translator.advance(events, &mut told);
        told.iter()
            .filter(|event| matches!(event, HostEvent::TurnEnded(id, _) if *id == turn))
            .count()
    }

    #[test]
    fn fuzzed_output_ends_a_turn_once_at_most() {
        assert_eq!(ends(TURN.as_bytes()), 1);
        collab_testkit::fuzz(&[TURN], |output| assert!(ends(output) <= 1));
    }
}
