//! Why an input causes nothing, and how a caller is told.

use collab_core::{
    Code, Error,
    task::{AttemptId, SubtaskId},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Refusal {
    /// The state has moved on since whoever sent it last looked.
    Outdated,
    /// It has ended, in this way.
    NotCancellable(SubtaskId, &'static str),
    StillOpen(AttemptId),
    Completed(AttemptId),
    NeverRan(SubtaskId),
    Removed(SubtaskId),
    OtherTarget,
    Misfit(SubtaskId),
    Unproven(String),
    /// It says how to mend the call.
    BadCall(String),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let (code, message) = match refusal {
            Refusal::Outdated => {
                (Code::AttemptClosed, "the attempt is closed, or has moved on".to_owned())
            }
            Refusal::NotCancellable(id, how) => {
                (Code::NotCancellable, format!("subtask {id} has {how} already"))
            }
            Refusal::StillOpen(id) => (Code::AttemptOpen, format!("{id} is open; cancel it first")),
            Refusal::Completed(id) => {
                (Code::AttemptClosed, format!("{id} completed, and others may have built on it"))
            }
            Refusal::NeverRan(id) => {
                (Code::UnknownSubtask, format!("subtask {id} is pending, and has had no attempt"))
            }
            Refusal::Removed(id) => {
                (Code::UnknownSubtask, format!("subtask {id} is no longer in the plan"))
            }
            Refusal::OtherTarget => (
                Code::TaskExists,
                "no amendment can change whether or where a task lands; choose a new id".to_owned(),
            ),
            Refusal::Misfit(id) => (
                Code::TaskExists,
                format!(
                    "{id} is a delegate, or had fewer candidates; give the new subtask a new id"
                ),
            ),
            Refusal::BadCall(message) => (Code::InvalidArgument, message),
            Refusal::Unproven(why) => (Code::ProofInsufficient, why),
        };
        Error::new(code, message)
    }
}
