//! The calls that a fake host gets, and what can go wrong with them.

use collab_core::{Error, TurnId};
use harness_session::host::Launch;
use harness_session::{Decision, Prompt};
use proc_group::StopReport;
use serde_json::{from_value, json};

/// A call that a [`FakeHost`](crate::FakeHost) got.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Call {
    /// A process was started so.
    Start(Box<Launch>),
    /// Its conversation was opened.
    Open,
    /// A prompt, and its turn.
    Send(TurnId, Prompt),
    /// A steer, and its own id.
    Steer(TurnId, Prompt),
    /// An interrupt of this turn.
    Interrupt(TurnId),
    /// A decision on this request.
    Answer(String, Decision),
    /// A search of the history for these prompts and steers.
    History(Vec<TurnId>),
    /// A stop of a process, whether its connection is there or gone.
    Stop,
}

/// A sort of [`Call`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// [`Call::Start`].
    Start,
    /// [`Call::Open`].
    Open,
    /// [`Call::Send`].
    Send,
    /// [`Call::Steer`].
    Steer,
    /// [`Call::Interrupt`].
    Interrupt,
    /// [`Call::Answer`].
    Answer,
    /// [`Call::History`].
    History,
    /// [`Call::Stop`].
    Stop,
}

/// What goes wrong with one call.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Fault {
    /// It does nothing, and fails. A stop on a connection cannot fail, so it reports [`WeakStop::Unseen`].
    Fail(Error),
    /// It does its work, and fails all the same.
    FailAfter(Error),
    /// It does nothing, and succeeds. A call that has to return something is not affected.
    Ignore,
    /// It does its work only once this name is [released](crate::FakeHost::release), and hangs until then.
    Hold(String),
    /// It does its work at once, and returns only once this name is released.
    HoldReply(String),
}

/// A stop report that is no proof.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WeakStop {
    /// All that was seen is gone, but a process may have escaped.
    Observed,
    /// A process survived.
    Survivor,
    /// The processes could not be looked at.
    Unseen,
}

impl Call {
    /// Its sort.
    pub fn method(&self) -> Method {
        match self {
            Self::Start(_) => Method::Start,
            Self::Open => Method::Open,
            Self::Send(..) => Method::Send,
            Self::Steer(..) => Method::Steer,
            Self::Interrupt(_) => Method::Interrupt,
            Self::Answer(..) => Method::Answer,
            Self::History(_) => Method::History,
            Self::Stop => Method::Stop,
        }
    }
}

impl WeakStop {
    pub(super) fn report(self) -> StopReport {
        let survivors = Vec::from_iter(
            (self == Self::Survivor).then(|| json!({"pid": u32::MAX, "name": "fake-survivor"})),
        );
        let report = json!({
            "stopped": self == Self::Observed,
            "scope": "observed",
            "survivors": survivors,
            "killed": [],
            "signals": [],
        });
        from_value(report).expect("this is a report's stored form")
    }
}
