//! A decision, in the host's words.

use collab_core::{Code, Error};
use harness_session::{Decision, ReviewKind};
use serde_json::{Map, Value, json};

use super::{input_text, kind};
use crate::wire::inbound::Ask;

/// What must be kept of a request to answer it.
#[derive(Debug)]
pub(crate) struct Pending {
    /// The host's id for it.
    pub(crate) id: Value,
    kind: ReviewKind,
    /// For questions: the input, which the answers are added to.
    input: Map<String, Value>,
    grants: Vec<Value>,
}

impl Pending {
    pub(crate) fn new(id: Value, ask: &Ask) -> Option<Self> {
        let kind = kind(ask)?;
        let input = ask.input.as_ref().filter(|_| kind == ReviewKind::Question);
        Some(Self {
            id,
            kind,
            input: input.cloned().unwrap_or_default(),
            grants: session_grants(ask),
        })
    }

    pub(crate) fn response(&self, decision: &Decision) -> Result<Value, Error> {
        let response = match self.kind {
            ReviewKind::Elicitation => elicitation_response(decision),
            _ => self.tool_response(decision),
        };
        response.ok_or_else(|| {
            let message = format!("claude takes no {} for this review", decision.choice());
            Error::new(Code::DecisionNotOffered, message)
        })
    }

    fn tool_response(&self, decision: &Decision) -> Option<Value> {
        Some(match decision {
            Decision::Accept => json!({"behavior": "allow"}),
            Decision::AcceptForSession => {
                json!({"behavior": "allow", "updatedPermissions": self.grants})
            }
            Decision::AcceptEdited(input) => json!({"behavior": "allow", "updatedInput": input}),
            Decision::Answers(answers) if self.kind == ReviewKind::Question => {
                let answers =
                    answers.iter().map(|(id, answer)| (id.clone(), as_one_string(answer)));
                let mut input = self.input.clone();
                input.insert("answers".into(), Value::Object(answers.collect()));
                json!({"behavior": "allow", "updatedInput": input})
            }
            Decision::Decline(reason) => {
                let reason = reason.as_deref().filter(|reason| !reason.trim().is_empty());
                json!({"behavior": "deny", "message": reason.unwrap_or("The user declined.")})
            }
            Decision::Cancel => {
                json!({"behavior": "deny", "message": "The user cancelled.", "interrupt": true})
            }
            _ => return None,
        })
    }
}

fn elicitation_response(decision: &Decision) -> Option<Value> {
    Some(match decision {
        Decision::Accept => json!({"action": "accept"}),
        Decision::Answers(content) => json!({"action": "accept", "content": content}),
        Decision::Decline(_) => json!({"action": "decline"}),
        Decision::Cancel => json!({"action": "cancel"}),
        _ => return None,
    })
}

/// The host takes several choices as one string, with commas.
fn as_one_string(answer: &Value) -> Value {
    match answer {
        Value::Array(all) => {
            all.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ").into()
        }
        one => one.clone(),
    }
}

/// What lets the like of this call through until the process ends.
///
/// The host's suggestions cannot be passed on as they are. They would be written to the project's
/// settings, and would switch to a permission mode that nobody asked for.
pub(super) fn session_grants(ask: &Ask) -> Vec<Value> {
    if ask.suppress_always_allow_rule {
        return Vec::new();
    }
    if kind(ask) == Some(ReviewKind::FileChange) {
        // A rule is a pattern, so a path with its special characters would cover other files.
        let literal = |path: &&str| path.starts_with('/') && !path.contains(['*', '?', '[', '\\']);
        let rule = |path| {
            let rules = [json!({"toolName": "Edit", "ruleContent": format!("/{path}")})];
            json!({"type": "addRules", "rules": rules, "behavior": "allow", "destination": "session"})
        };
        return input_text(ask, "file_path").filter(literal).map(rule).into_iter().collect();
    }
    let mut grants: Vec<Value> =
        ask.permission_suggestions.iter().cloned().map(Value::Object).collect();
    grants.retain(|grant| grant["type"] == "addRules" || grant["type"] == "addDirectories");
    for grant in &mut grants {
        grant["destination"] = "session".into();
    }
    grants
}
