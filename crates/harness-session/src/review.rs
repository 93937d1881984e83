//! Approvals and questions, and the decisions on them.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use collab_core::{Code, Digest, Error, ReviewId, SessionId, TurnId, task::real_path};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// An approval or a question that waits for a [`Decision`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Review {
    /// Our id for it. Hosts reuse their own.
    #[serde(rename = "review")]
    pub id: ReviewId,
    /// The turn that raised it.
    pub turn: TurnId,
    /// Covers the session, connection, turn and subject.
    pub digest: Digest,
    /// What is asked.
    #[serde(flatten)]
    pub subject: Subject,
}

/// All that a person needs to judge a review.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Subject {
    /// What sort of thing is asked.
    pub kind: ReviewKind,
    /// One line that says what is asked.
    pub summary: String,
    /// The decisions that the host can take.
    pub choices: Vec<Choice>,
    /// The tool call that waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The tool that would run. An MCP tool is `mcp__SERVER__TOOL` on every host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The real paths of all the files that would change, if they are known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<PathBuf>,
    /// The whole command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Where the command would run, if that is not the session's directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    /// Whether accepting may let it act outside the host's sandbox.
    #[serde(default)]
    pub unsandboxed: bool,
    /// The change to files, as a unified diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// Longer text: the plan, or the host's reason for asking.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The tool's input, which [`Decision::AcceptEdited`] replaces; for an elicitation, the schema
    /// of the answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
    /// The questions to answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
}

/// The sorts of review.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReviewKind {
    /// Approval of a shell command.
    Command,
    /// Approval of a change to files.
    FileChange,
    /// Approval of any other tool call, or of more permissions.
    Tool,
    /// Approval of a plan.
    Plan,
    /// The agent's questions.
    Question,
    /// An MCP server's request for input.
    Elicitation,
}

/// One question of a review.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Question {
    /// Its key in [`Decision::Answers`].
    pub id: String,
    /// The question.
    pub text: String,
    /// The answers that are suggested.
    pub options: Vec<QuestionOption>,
    /// Whether several may be given, as an array.
    pub multiple: bool,
}

/// A suggested answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct QuestionOption {
    /// What to answer with.
    pub label: String,
    /// What it means. It may be empty.
    pub description: String,
}

/// What is decided on a review.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// Go ahead.
    Accept,
    /// Go ahead, and do not ask the like again while this host process runs.
    AcceptForSession,
    /// Go ahead with this in place of [`Subject::input`].
    AcceptEdited(Map<String, Value>),
    /// Do not, and carry on with the turn. The model is told the reason, where the host passes one on.
    Decline(Option<String>),
    /// Do not, and end the turn.
    Cancel,
    /// For questions, a string or an array of strings under each [`Question::id`]. For an
    /// elicitation, the fields that its schema asks for.
    Answers(Map<String, Value>),
}

/// A sort of [`Decision`] that a review offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Choice {
    /// [`Decision::Accept`].
    Accept,
    /// [`Decision::AcceptForSession`].
    AcceptForSession,
    /// [`Decision::AcceptEdited`].
    AcceptEdited,
    /// [`Decision::Decline`].
    Decline,
    /// [`Decision::Cancel`].
    Cancel,
    /// [`Decision::Answers`].
    Answers,
}

impl Review {
    /// Its summary, after a warning if it would leave the sandbox.
    pub fn headline(&self) -> String {
        let warning = if self.subject.unsandboxed { "(unsandboxed) " } else { "" };
        format!("{warning}{}", self.subject.summary)
    }

    /// The `collab` command that accepts or answers it.
    pub fn command(&self, session: SessionId) -> String {
        let answer = match self.subject.questions.len() {
            0 => "",
            1 => " --text ANSWER",
            _ => " --input JSON",
        };
        format!("collab answer {session} {} accept{answer}", self.id)
    }

    pub(crate) fn stale(review: ReviewId) -> Error {
        let message =
            format!("review {review} is not waiting: it is unknown, altered, withdrawn or ended");
        Error::new(Code::StaleReview, message)
    }
}

impl Subject {
    /// A subject with no details yet.
    pub fn new(
        kind: ReviewKind,
        summary: impl Into<String>,
        choices: impl Into<Vec<Choice>>,
    ) -> Self {
        Self {
            kind,
            summary: summary.into(),
            choices: choices.into(),
            call: None,
            tool: None,
            paths: Vec::new(),
            command: None,
            cwd: None,
            unsandboxed: false,
            diff: None,
            detail: None,
            input: None,
            questions: Vec::new(),
        }
    }

    /// Makes its [`paths`](Self::paths) real, starting from `cwd`. If one cannot be, none is kept.
    pub async fn resolve_paths(&mut self, cwd: &Path) {
        for path in std::mem::take(&mut self.paths) {
            let Ok(real) = real_path(cwd.join(path)).await else { return self.paths.clear() };
            self.paths.push(real);
        }
    }

    /// Whether it asks for information rather than for approval.
    pub fn is_question(&self) -> bool {
        matches!(self.kind, ReviewKind::Question | ReviewKind::Elicitation)
    }

    pub(crate) fn check(&self, decision: &Decision) -> Result<(), Error> {
        if !self.choices.contains(&decision.choice()) {
            let offered: Vec<_> = self.choices.iter().map(Choice::to_string).collect();
            let message =
                format!("this review offers {}, not {}", offered.join(", "), decision.choice());
            return Err(Error::new(Code::DecisionNotOffered, message));
        }
        match decision {
            Decision::Answers(answers) if self.kind == ReviewKind::Question => {
                self.check_answers(answers)
            }
            _ => Ok(()),
        }
    }

    fn check_answers(&self, answers: &Map<String, Value>) -> Result<(), Error> {
        let invalid = |message| Err(Error::new(Code::InvalidArgument, message));
        if let Some(id) =
            answers.keys().find(|id| self.questions.iter().all(|question| question.id != **id))
        {
            return invalid(format!("this review has no question {id:?}"));
        }
        for Question { id, multiple, .. } in &self.questions {
            match answers.get(id) {
                Some(Value::String(_)) => {}
                Some(Value::Array(all))
                    if (*multiple || all.len() == 1) && all.iter().all(Value::is_string) => {}
                _ if *multiple => {
                    return invalid(format!(
                        "question {id:?} needs a string or an array of strings"
                    ));
                }
                _ => return invalid(format!("question {id:?} needs a string")),
            }
        }
        Ok(())
    }
}

impl Question {
    /// A question with no options that takes one answer.
    pub fn new(id: impl Into<String>, text: impl Into<String>) -> Self {
        Self { id: id.into(), text: text.into(), options: Vec::new(), multiple: false }
    }
}

impl QuestionOption {
    /// A suggested answer.
    pub fn new(label: impl Into<String>, description: impl Into<String>) -> Self {
        Self { label: label.into(), description: description.into() }
    }
}

impl Decision {
    pub(crate) fn check_depth(&self) -> Result<(), Error> {
        let (Self::AcceptEdited(fields) | Self::Answers(fields)) = self else { return Ok(()) };
        fields.values().try_for_each(|value| crate::nesting::check("the decision", value))
    }

    /// Its reason, if it refuses.
    pub(crate) fn refusal(&self) -> Option<&str> {
        match self {
            Self::Decline(reason) => Some(reason.as_deref().unwrap_or("It was declined.")),
            Self::Cancel => Some("It was cancelled."),
            _ => None,
        }
    }

    /// Its sort.
    pub fn choice(&self) -> Choice {
        match self {
            Self::Accept => Choice::Accept,
            Self::AcceptForSession => Choice::AcceptForSession,
            Self::AcceptEdited(_) => Choice::AcceptEdited,
            Self::Decline(_) => Choice::Decline,
            Self::Cancel => Choice::Cancel,
            Self::Answers(_) => Choice::Answers,
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for ReviewKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
