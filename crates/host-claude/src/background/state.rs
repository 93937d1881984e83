//! What a row and a transcript together prove of a turn.

use collab_core::task::RunState;
use harness_session::{Ending, host::Recorded};

use super::listing::Row;

/// The transcript says how a turn ended. The row says only whether anything still works on it.
pub(super) fn judge(row: &Row, turn: &Recorded) -> (RunState, String) {
    let status = row.status.as_deref();
    let (state, why) = match turn {
        // A hook may yet make the model go on.
        _ if status == Some("busy") => (RunState::Running, "it is at work"),
        _ if status == Some("waiting") => {
            (RunState::NeedsInput, row.waiting_for.as_deref().unwrap_or("it waits"))
        }
        Recorded::Ended(outcome) => match (outcome.ending, &outcome.error) {
            (Ending::Completed, _) => (RunState::Completed, "its transcript has the answer"),
            (_, Some(failure)) => (RunState::Failed, failure.message.as_str()),
            _ => (RunState::Interrupted, "its transcript has the interruption"),
        },
        _ => match (row.state.as_str(), row.is_over()) {
            ("stopped", true) => (RunState::Interrupted, "it was stopped before it answered"),
            ("failed", true) => (RunState::Failed, "it ended before it answered"),
            ("working", _) if row.pid.is_none() => (RunState::Running, "it is about to start"),
            ("working", _) if status == Some("idle") && *turn == Recorded::Unfinished => {
                (RunState::Unknown, "it is idle, and its transcript shows no end")
            }
            ("working", _) => (RunState::Running, "it has not answered yet"),
            ("blocked", _) => (RunState::NeedsInput, "it cannot go on by itself"),
            _ => (RunState::Unknown, "its transcript shows no end"),
        },
    };
    let mut detail = format!("{why} (the host lists it as {})", row.state);
    if state == RunState::NeedsInput {
        detail += &format!("; see `claude attach {}`", row.id);
    }
    (state, detail)
}

#[cfg(test)]
mod tests {
    use harness_session::Outcome;
    use serde_json::json;

    use super::*;

    #[test]
    fn no_state_of_a_row_is_taken_for_an_answer_or_for_liveness() {
        use RunState::*;
        let answered = Recorded::Ended(Box::new(Outcome::completed("yes")));
        let rows = [
            (json!({"state": "working"}), Running, Completed, false),
            (json!({"state": "working", "status": "busy", "pid": 7}), Running, Running, false),
            (json!({"state": "working", "status": "idle", "pid": 7}), Unknown, Completed, false),
            (json!({"state": "done", "status": "idle", "pid": 7}), Unknown, Completed, false),
            (json!({"state": "done"}), Unknown, Completed, true),
            (json!({"state": "failed"}), Failed, Completed, true),
            (json!({"state": "blocked"}), NeedsInput, Completed, false),
            (
                json!({"state": "blocked", "status": "waiting", "pid": 7}),
                NeedsInput,
                NeedsInput,
                false,
            ),
            (json!({"state": "stopped", "pid": "7"}), Unknown, Completed, false),
            (json!({"state": "stopped"}), Interrupted, Completed, true),
            (json!({"state": "hibernating"}), Unknown, Completed, false),
        ];
        for (text, unanswered_state, answered_state, over) in rows {
            let row: Row = serde_json::from_str(&text.to_string()).unwrap();
            assert_eq!(judge(&row, &Recorded::Unfinished).0, unanswered_state, "{text}");
            assert_eq!(judge(&row, &answered).0, answered_state, "{text}");
            assert_eq!(row.is_over(), over, "{text}");
        }
    }
}
