//! The server's requests as reviews, and decisions as replies.

use std::collections::VecDeque;

use collab_core::TurnId;
use harness_session::{
    Choice, Decision, Question, QuestionOption, ReviewKind, Subject, host::HostEvent,
};
use serde_json::{Map, Value, json};

use super::tools::{self, one_line};
use crate::app_server::{
    ServerRequest,
    protocol::{Ask, CommandApproval, Elicitation, FileChange, Item, UserInputRequest},
};

const APPROVAL: [Choice; 4] =
    [Choice::Accept, Choice::AcceptForSession, Choice::Decline, Choice::Cancel];
const QUESTION: [Choice; 3] = [Choice::Answers, Choice::Decline, Choice::Cancel];
/// An item that has started may never complete, so only the latest are kept.
const CHANGES_KEPT: usize = 64;

/// A request that waits for its decision.
pub(super) struct Pending {
    name: String,
    pub(super) request: ServerRequest,
    pub(super) turn: TurnId,
    /// Whether `turn` itself asks, rather than a sub-agent or an MCP server.
    pub(super) is_own: bool,
    /// Whether the reply that cancels also makes Codex end `turn`.
    pub(super) cancels_its_turn: bool,
}

#[derive(Default)]
pub(super) struct Reviews {
    pending: Vec<Pending>,
    opened: u64,
    /// The request to approve a change has no diff. Its item, which comes first, has.
    changes: VecDeque<FileChange>,
}

impl Reviews {
    pub(super) fn note(&mut self, item: &Item, completed: bool) {
        let Item::FileChange(change) = item else { return };
        self.changes.retain(|kept| kept.id != change.id);
        if !completed {
            self.changes.push_front(change.clone());
            self.changes.truncate(CHANGES_KEPT);
        }
    }

    pub(super) fn open(
        &mut self,
        request: ServerRequest,
        turn: TurnId,
        is_own: bool,
    ) -> Option<HostEvent> {
        let subject = Box::new(self.subject(request.ask())?);
        let cancels_its_turn =
            is_own && matches!(request.ask(), Ask::Command(_) | Ask::FileChange(_));
        self.opened += 1;
        let name = self.opened.to_string();
        self.pending.push(Pending { name: name.clone(), request, turn, is_own, cancels_its_turn });
        Some(HostEvent::Review { turn, request: name, subject })
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Pending> {
        self.pending.extract_if(.., |open| open.name == name).next()
    }

    pub(super) fn withdraw(&mut self, mut which: impl FnMut(&Pending) -> bool) -> Vec<HostEvent> {
        let withdrawn = self.pending.extract_if(.., |open| which(open));
        withdrawn.map(|open| HostEvent::ReviewWithdrawn(open.name)).collect()
    }

    fn subject(&self, ask: &Ask) -> Option<Subject> {
        Some(match ask {
            Ask::Command(approval) => command(approval),
            Ask::FileChange(approval) => {
                let change = self.changes.iter().find(|change| change.id == approval.item_id);
                let paths = change.map_or("files that codex did not name".to_owned(), tools::paths);
                let mut subject =
                    Subject::new(ReviewKind::FileChange, format!("Change {paths}"), APPROVAL);
                let root = approval
                    .grant_root
                    .as_ref()
                    .map(|root| format!("It asks to write under {root}."));
                subject.detail = lines([approval.reason.clone(), root]);
                subject.diff = change.map(tools::diff);
                subject.call = Some(approval.item_id.clone());
                subject
            }
            Ask::Permissions(approval) => {
                let summary = one_line(&format!("Grant {}", approval.permissions));
                let mut subject = Subject::new(ReviewKind::Tool, summary, APPROVAL);
                subject.detail.clone_from(&approval.reason);
                subject.input = Some(approval.permissions.clone());
                subject.call = Some(approval.item_id.clone());
                subject
            }
            Ask::Questions(request) => questions(request),
            Ask::Elicitation(request) => elicitation(request),
            Ask::Other(_) => return None,
        })
    }
}

fn lines<const N: usize>(lines: [Option<String>; N]) -> Option<String> {
    lines.into_iter().flatten().reduce(|all, line| format!("{all}\n{line}"))
}

fn command(approval: &CommandApproval) -> Subject {
    let network = approval.network_approval_context.as_ref().map(|to| format!("Connect to {to}"));
    let summary = approval.command.as_ref().or(network.as_ref()).or(approval.reason.as_ref());
    let summary = one_line(summary.map_or("A command that codex did not name", String::as_str));
    let mut subject = Subject::new(ReviewKind::Command, summary, APPROVAL);
    let more = approval.additional_permissions.as_ref().map(|more| format!("Grant {more}"));
    subject.detail = lines([approval.reason.clone(), network, more]);
    subject.command.clone_from(&approval.command);
    subject.input = Some(json!({"command": approval.command, "cwd": approval.cwd}));
    subject.call = Some(approval.item_id.clone());
    subject
}

fn questions(request: &UserInputRequest) -> Subject {
    let summary = request.questions.first().map(|first| one_line(&first.question));
    let mut subject = Subject::new(ReviewKind::Question, summary.unwrap_or_default(), QUESTION);
    for asked in &request.questions {
        let mut question = Question::new(&asked.id, &asked.question);
        let options = asked.options.iter().flatten();
        question.options =
            options.map(|it| QuestionOption::new(&it.label, &it.description)).collect();
        subject.questions.push(question);
    }
    subject.call = Some(request.item_id.clone());
    subject
}

fn elicitation(request: &Elicitation) -> Subject {
    let Elicitation { server_name, message, requested_schema, url, meta, .. } = request;
    let has_fields = requested_schema
        .as_ref()
        .and_then(|schema| schema["properties"].as_object())
        .is_some_and(|fields| !fields.is_empty());
    if meta["codex_approval_kind"] == "mcp_tool_call" && !has_fields {
        let persist = &meta["persist"];
        let lasts = persist == "session"
            || persist.as_array().is_some_and(|all| all.contains(&json!("session")));
        let choices =
            APPROVAL.into_iter().filter(|choice| lasts || *choice != Choice::AcceptForSession);
        let mut subject =
            Subject::new(ReviewKind::Tool, one_line(message), choices.collect::<Vec<_>>());
        subject.input = meta.get("tool_params").cloned();
        return subject;
    }
    let summary = one_line(&format!("{server_name}: {message}"));
    let mut subject = Subject::new(ReviewKind::Elicitation, summary, QUESTION);
    if !has_fields {
        subject.choices.insert(0, Choice::Accept);
    }
    subject.detail = lines([Some(message.clone()), url.clone()]);
    subject.input.clone_from(requested_schema);
    subject
}

/// Any decision that the review did not offer declines.
pub(super) fn reply(ask: &Ask, decision: &Decision) -> Value {
    match (ask, decision) {
        (Ask::Permissions(approval), Decision::Accept) => {
            json!({"permissions": approval.permissions, "scope": "turn"})
        }
        (Ask::Permissions(approval), Decision::AcceptForSession) => {
            json!({"permissions": approval.permissions, "scope": "session"})
        }
        (Ask::Permissions(_), _) => json!({"permissions": {}}),

        (Ask::Questions(_), Decision::Answers(answers)) => {
            let listed = |(id, answer): (&String, &Value)| {
                let answers = if answer.is_array() { answer.clone() } else { json!([answer]) };
                (id.clone(), json!({"answers": answers}))
            };
            json!({"answers": answers.iter().map(listed).collect::<Map<_, _>>()})
        }
        (Ask::Questions(_), _) => json!({"answers": {}}),

        (Ask::Elicitation(_), Decision::Accept) => json!({"action": "accept", "content": {}}),
        (Ask::Elicitation(_), Decision::AcceptForSession) => {
            json!({"action": "accept", "content": {}, "_meta": {"persist": "session"}})
        }
        (Ask::Elicitation(_), Decision::Answers(fields)) => {
            json!({"action": "accept", "content": fields})
        }
        (Ask::Elicitation(_), Decision::Cancel) => json!({"action": "cancel"}),
        (Ask::Elicitation(_), _) => json!({"action": "decline"}),

        (_, Decision::Accept) => json!({"decision": "accept"}),
        (_, Decision::AcceptForSession) => json!({"decision": "acceptForSession"}),
        (_, Decision::Cancel) => json!({"decision": "cancel"}),
        _ => json!({"decision": "decline"}),
    }
}
