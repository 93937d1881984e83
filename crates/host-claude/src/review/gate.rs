//! Applying the user's declines to what Claude Code would do without asking.

use std::path::Path;

use harness_session::{Approvals, Declines, host::Launch};
use serde_json::{Value, json};

use super::subject::outline;
use crate::{PermissionMode, wire::inbound::Ask};

#[derive(Debug, Default)]
pub(crate) struct Gate {
    declines: Declines,
    approvals: Approvals,
    /// Whether a call that the hook sends on to be asked about is sure to become a review.
    asks: bool,
}

impl Gate {
    pub(crate) fn new(launch: &Launch) -> Self {
        use PermissionMode::{AcceptEdits, Default, Plan};

        Self {
            declines: launch.settings.all_declines().unwrap_or_default(),
            approvals: launch.approvals,
            asks: matches!(PermissionMode::of(&launch.settings), Ok(Default | AcceptEdits | Plan)),
        }
    }

    /// The hook's answer. Where it can, it leaves the declining to the session, which records it.
    pub(crate) async fn answer(&self, call: &Ask, cwd: &Path) -> Value {
        let Some(rule) = self.declines.against(&outline(call, cwd).await, cwd, self.approvals)
        else {
            return json!({});
        };
        json!({"hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": if self.asks { "ask" } else { "deny" },
            "permissionDecisionReason": Declines::reason(&rule),
        }})
    }
}
