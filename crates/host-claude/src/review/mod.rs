//! Approvals and questions: what is shown of a request, and how a decision is worded.

mod diff;
mod gate;
mod response;
mod subject;

pub(crate) use gate::Gate;
pub(crate) use response::Pending;
pub(crate) use subject::{describe, summary};

use harness_session::ReviewKind;

use crate::wire::inbound::Ask;

/// `None` for a request that we do not know, or whose input we could not read and so cannot show.
fn kind(ask: &Ask) -> Option<ReviewKind> {
    match ask.subtype.as_str() {
        "elicitation" => Some(ReviewKind::Elicitation),
        "can_use_tool" if ask.input.is_some() => Some(match ask.tool_name.as_str() {
            "Bash" | "PowerShell" => ReviewKind::Command,
            "Edit" | "MultiEdit" | "Write" | "NotebookEdit" => ReviewKind::FileChange,
            "AskUserQuestion" => ReviewKind::Question,
            "ExitPlanMode" => ReviewKind::Plan,
            _ => ReviewKind::Tool,
        }),
        _ => None,
    }
}

fn input_text<'a>(ask: &'a Ask, field: &str) -> Option<&'a str> {
    ask.input.as_ref()?.get(field)?.as_str()
}
