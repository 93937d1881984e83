//! The server's requests as reviews, and decisions as replies.

use std::collections::VecDeque;

use collab_core::TurnId;
use harness_session::{
    Choice, Decision, Question, QuestionOption, ReviewKind, Subject, host::HostEvent,
};
use serde_json::{Map, Value, json};

use super::tools::{self, one_line};
use crate::{
    ApprovalPolicy, CodexPermissions, Sandbox,
    app_server::{
        ServerRequest,
        protocol::{
            Ask, CommandApproval, Elicitation, FileChange, Item, McpToolCall, OpenQuestion,
            UpdateKind, UserInputRequest,
        },
    },
};

const APPROVAL: [Choice; 4] =
    [Choice::Accept, Choice::AcceptForSession, Choice::Decline, Choice::Cancel];
const QUESTION: [Choice; 3] = [Choice::Answers, Choice::Decline, Choice::Cancel];
/// An item that has started may never complete, so only the latest are kept.
const CHANGES_KEPT: usize = 64;

/// A request that waits for its decision.
pub(super) struct Pending {
    name: String,
    /// None for questions in a message, which are answered by a steer.
    pub(super) request: Option<ServerRequest>,
    pub(super) turn: TurnId,
    /// Whether `turn` itself asks, rather than a sub-agent or an MCP server.
    pub(super) is_own: bool,
    /// Whether the reply that cancels also makes Codex end `turn`.
    pub(super) cancels_its_turn: bool,
}

#[derive(Default)]
pub(super) struct Reviews {
    pub(super) permissions: CodexPermissions,
    pending: Vec<Pending>,
    opened: u64,
    /// The request to approve a change has no diff. Its item, which comes first, has.
    changes: VecDeque<FileChange>,
    /// Likewise, only its item names the MCP tool that a request is about.
    calls: VecDeque<McpToolCall>,
}

impl Reviews {
    pub(super) fn note(&mut self, item: &Item, completed: bool) {
        if let Item::McpToolCall(call) = item {
            self.calls.retain(|kept| kept.id != call.id);
            self.calls.extend((!completed).then(|| call.clone()));
            self.calls.drain(..self.calls.len().saturating_sub(CHANGES_KEPT));
        }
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
        let mut subject = self.subject(request.ask())?;
        let acts =
            matches!(request.ask(), Ask::Command(_) | Ask::FileChange(_) | Ask::Permissions(_));
        subject.unsandboxed = acts && self.permissions.sandbox != Some(Sandbox::DangerFullAccess);
        if subject.unsandboxed
            && self.permissions.approval_policy == Some(ApprovalPolicy::Untrusted)
        {
            let warning = "Under the untrusted policy, if the sandbox denies this, Codex runs it a second time outside the sandbox.";
            subject.detail = lines([subject.detail, Some(warning.to_owned())]);
        }
        Some(self.keep(Some(request), turn, is_own, subject))
    }

    /// The questions of a message.
    pub(super) fn open_questions(
        &mut self,
        asked: &[OpenQuestion],
        turn: TurnId,
    ) -> Option<HostEvent> {
        let mut subject =
            Subject::new(ReviewKind::Question, one_line(&asked.first()?.title), QUESTION);
        for OpenQuestion { title, options } in asked {
            let mut question = Question::new(title, title);
            question.options =
                options.iter().flatten().map(|it| QuestionOption::new(it, "")).collect();
            subject.questions.push(question);
        }
        Some(self.keep(None, turn, true, subject))
    }

    fn keep(
        &mut self,
        request: Option<ServerRequest>,
        turn: TurnId,
        is_own: bool,
        subject: Subject,
    ) -> HostEvent {
        let cancels_its_turn =
            is_own && matches!(subject.kind, ReviewKind::Command | ReviewKind::FileChange);
        self.opened += 1;
        let name = self.opened.to_string();
        self.pending.push(Pending { name: name.clone(), request, turn, is_own, cancels_its_turn });
        HostEvent::Review { turn, request: name, subject: Box::new(subject) }
    }

    /// Whether only the model's own call can tell if this request is one to leave the sandbox. Codex
    /// also asks about a command that looks dangerous, which then runs inside.
    pub(super) fn may_stay_inside(&self, name: &str) -> bool {
        let ask = self
            .pending
            .iter()
            .find(|open| open.name == name)
            .and_then(|open| open.request.as_ref());
        self.permissions.approval_policy == Some(ApprovalPolicy::OnRequest)
            && matches!(ask.map(ServerRequest::ask), Some(Ask::Command(asked))
            if asked.network_approval_context.is_none() && asked.additional_permissions.is_none())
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
                subject.tool = Some("apply_patch".to_owned());
                // To accept a wider grant is more than to accept these files.
                let updates = change
                    .filter(|_| approval.grant_root.is_none())
                    .into_iter()
                    .flat_map(|it| &it.changes);
                for update in updates {
                    subject.paths.push(update.path.clone().into());
                    if let UpdateKind::Update { move_path: Some(moved) } = &update.kind {
                        subject.paths.push(moved.into());
                    }
                }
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
            Ask::Elicitation(request) => {
                let mut subject = elicitation(request);
                let is_meant = |call: &&McpToolCall| {
                    call.server == request.server_name
                        && request.message.contains(&format!("\"{}\"", call.tool))
                };
                let call =
                    self.calls.iter().rfind(is_meant).filter(|_| subject.kind == ReviewKind::Tool);
                subject.tool = call.map(|call| format!("mcp__{}__{}", call.server, call.tool));
                subject
            }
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
    subject.cwd = approval.cwd.as_ref().map(Into::into);
    subject.tool = Some("Bash".to_owned());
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

/// A decision on the questions of a message, as the text of a steer.
pub(super) fn as_steer(decision: &Decision) -> String {
    match decision {
        Decision::Answers(answers) => format!("Answers to your questions: {}", json!(answers)),
        Decision::Decline(Some(reason)) => format!("Your questions get no answer. {reason}"),
        _ => "Your questions get no answer.".to_owned(),
    }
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
