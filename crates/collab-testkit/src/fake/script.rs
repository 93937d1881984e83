//! Plays a prompt's directive as a host's events.

use std::sync::Arc;

use collab_core::TurnId;
use harness_session::host::{Activity, HostEvent, Recorded};
use harness_session::{
    Choice, Decision, Failure, FailureKind, Notice, Outcome, Prompt, ReviewKind, SteerFate,
    Subject, ToolCall, ToolResult,
};
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::Notify;

use super::process::Process;
use super::world::World;
use super::{NAME, Permits};
use crate::ScriptedModel;
use crate::model::directive::{self, Directive};

pub(super) struct Player {
    pub(super) world: Arc<World>,
    pub(super) process: Arc<Process>,
    pub(super) turn: TurnId,
}

impl Player {
    pub(super) async fn run(self, prompt: Prompt, is_steer: bool, interrupt: Arc<Notify>) {
        if is_steer {
            self.process.emit(HostEvent::SteerSettled(self.turn, SteerFate::OwnTurn)).await;
        }
        self.process.emit(HostEvent::TurnBegan(self.turn)).await;
        let outcome = tokio::select! {
            biased;
            () = interrupt.notified() => Outcome::interrupted(""),
            outcome = self.play_with_steers(prompt) => outcome,
        };
        self.process.finish(&self.world, self.turn, outcome).await;
    }

    async fn play_with_steers(&self, mut prompt: Prompt) -> Outcome {
        let mut replies = 0;
        loop {
            let mut outcome = self.play(prompt.text()).await;
            replies += 1;
            let steer = if outcome.is_completed() { self.process.next_steer() } else { None };
            let Some((steer, text)) = steer else {
                (outcome.usage.input_tokens, outcome.usage.output_tokens) =
                    (10 * replies, 5 * replies);
                return outcome;
            };
            self.process.save(&self.world, steer, &text, Recorded::Absorbed);
            self.process.emit(HostEvent::SteerSettled(steer, SteerFate::Absorbed)).await;
            prompt = text;
        }
    }

    async fn play(&self, prompt: &str) -> Outcome {
        let source = prompt.lines().rev().find_map(directive::find).unwrap_or("@@say ok");
        let directive = match Directive::parse(source) {
            Ok(directive) => directive,
            Err(reason) => {
                let message = format!("{NAME}: {source}: {reason}");
                return Outcome::failed(Failure::new(FailureKind::Other, message));
            }
        };
        match directive {
            Directive::Say(text) => self.say(text.to_owned()).await,
            Directive::Json(value) => self.say(value.to_string()).await,
            Directive::Big(bytes) => self.say("x".repeat(bytes)).await,
            Directive::Think(thought) => {
                self.act(Activity::Reasoning(thought.to_owned())).await;
                self.say("done thinking".to_owned()).await
            }
            Directive::Stream { count, pause } => {
                let mut text = String::new();
                for index in 0..count {
                    if index > 0 && !pause.is_zero() {
                        tokio::time::sleep(pause).await;
                    }
                    let word = format!("w{index} ");
                    text.push_str(&word);
                    self.act(Activity::Text(word)).await;
                }
                self.complete(text).await
            }
            Directive::Hold(name) => {
                self.act(Activity::Text("holding ".to_owned())).await;
                self.world.wait_for_release(name).await;
                self.act(Activity::Text("released".to_owned())).await;
                self.complete("holding released".to_owned()).await
            }
            Directive::Cut { first, rest } => self.say([first, rest].concat()).await,
            Directive::Quota => failure(402),
            Directive::Loop(command) => loop {
                let outcome = self.use_tool(ReviewKind::Command, "shell", command).await;
                if !outcome.is_completed() {
                    return outcome;
                }
            },
            Directive::Run(command) | Directive::Try(command) => {
                self.use_tool(ReviewKind::Command, "shell", command).await
            }
            Directive::Patch { file, .. } => {
                self.use_tool(ReviewKind::FileChange, "patch", file).await
            }
            Directive::Tool { name, input } => self.use_tool(ReviewKind::Tool, name, input).await,
            Directive::Fail(status) => failure(status.as_u16()),
            Directive::Limit => failure(429),
            Directive::Flaky { failures, status } => {
                let kind = FailureKind::of_http_status(status.as_u16().into());
                for _ in 0..failures {
                    self.act(Activity::Notice(Box::new(Notice::new(
                        kind,
                        "scripted failure",
                        true,
                    ))))
                    .await;
                }
                self.say("recovered".to_owned()).await
            }
        }
    }

    async fn use_tool(&self, kind: ReviewKind, name: &str, summary: &str) -> Outcome {
        let call = self.new_id();
        self.count_request().await;
        let tool = ToolCall::new(&call, name, summary, json!({"input": summary}));
        self.act(Activity::ToolStarted(Box::new(tool))).await;
        let (ok, output) = match self.ask(kind, &call, summary).await {
            Decision::Accept | Decision::AcceptForSession => (true, summary.to_owned()),
            Decision::Decline(reason) => (false, reason.unwrap_or_else(|| "declined".to_owned())),
            _ => return Outcome::interrupted(""),
        };
        self.act(Activity::ToolEnded(Box::new(ToolResult::new(call, name, ok, &output)))).await;
        self.say(format!("ran: {output}")).await
    }

    async fn ask(&self, kind: ReviewKind, call: &str, summary: &str) -> Decision {
        if Permits::of(&self.process.launch.settings).is_ok_and(|permits| permits.unasked) {
            return Decision::Accept;
        }
        let choices = [Choice::Accept, Choice::AcceptForSession, Choice::Decline, Choice::Cancel];
        let mut subject = Box::new(Subject::new(kind, summary, choices));
        subject.call = Some(call.to_owned());
        subject.command = (kind == ReviewKind::Command).then(|| summary.to_owned());
        let decision = self.process.await_decision(call);
        self.process
            .emit(HostEvent::Review { turn: self.turn, request: call.to_owned(), subject })
            .await;
        decision.await.unwrap_or(Decision::Cancel)
    }

    async fn say(&self, text: String) -> Outcome {
        self.act(Activity::Text(text.clone())).await;
        self.complete(text).await
    }

    async fn complete(&self, text: String) -> Outcome {
        self.act(Activity::Message { id: self.new_id(), text: text.clone() }).await;
        Outcome::completed(text)
    }

    /// As much as a request to the scripted model uses.
    async fn count_request(&self) {
        let mut usage = harness_session::Usage::default();
        (usage.input_tokens, usage.output_tokens) = (10, 5);
        self.act(Activity::Used(usage)).await;
    }

    async fn act(&self, activity: Activity) {
        self.process.emit(HostEvent::Activity(self.turn, activity)).await;
    }

    fn new_id(&self) -> String {
        format!("{NAME}-{}", self.world.state().next_serial())
    }
}

fn failure(status: u16) -> Outcome {
    let kind = FailureKind::of_http_status(status.into());
    let mut failure = Failure::new(kind, format!("scripted failure: HTTP {status}"));
    if kind == FailureKind::RateLimit {
        failure.resets_at = Timestamp::from_second(ScriptedModel::RATE_LIMIT_RESET).ok();
    }
    Outcome::failed(failure)
}
