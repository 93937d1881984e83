//! What a task's record says. `journal::envelopes` gives each event its stored form.

use collab_core::{
    MessageId,
    task::{Claim, Decision, Party, StopProof},
};
use collab_git::{PathSnapshot, Work};
use harness_session::host::TreeRecord;
use proc_group::StopReport;
use serde::{Deserialize, Serialize};

use super::{
    Agent, Amendment, Baseline, Docket, Doubt, Item, Letter, Opening, Place, Question, Report,
    Ruling, Verdict, Workspace,
};
use crate::{Reason, definition::Who};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Event {
    /// A new coordinator has this epoch.
    TakenOver(u64),
    Amended(Box<Amendment>),
    /// `number` is that of the subtask's latest attempt, or 0.
    Subtask {
        place: Place,
        number: u32,
        change: Box<Change>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Change {
    Opened {
        terms: Opening,
        claims: Vec<Claim>,
        to: Option<Party>,
    },
    Accepted(Agent),
    Started {
        conversation: Option<String>,
        run: Option<String>,
    },
    Asked(Question),
    Answered(MessageId, Decision),
    Reported(Report),
    Checked(Verdict),
    Doubted(Doubt),
    CancelRequested,
    /// The proof is there to be stored, and is not read back.
    Closed(Verdict, Option<StopProof>),
    /// A person asks for another attempt.
    Retried,
    /// A person wants no further attempt.
    CalledOff,
    Noted(Fact),
}

/// The changes that have no type of envelope of their own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fact {
    /// This node is to prepare its worktree, and then to run it.
    Taken(String),
    /// That node went away before it started an agent.
    OfferedAgain,
    /// The conversation that it was to go on in is out of reach.
    StartedAnew,
    Prepared {
        workspace: Workspace,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        before: Option<Box<Baseline>>,
    },
    LaunchBegun,
    /// The host refused the launch, and did nothing.
    LaunchRefused,
    /// The agent is proven stopped, and the check is next.
    AgentStopped,
    CheckStarted(TreeRecord),
    CheckStopped(StopReport),
    Saved(Box<Work>),
    /// Its work is the queue's to land.
    Queued,
    /// The queue has given its work back, for a reason that is not the work's fault.
    LandingStuck(Reason),
    /// Its worktree is free for others.
    Released,
    /// Its edits stay in place. If it may go on, this is what its `writes` hold now.
    Left(Option<Box<PathSnapshot>>),
    /// Its edits are taken out of the user's checkout, and this command brings them back.
    PutBack(String),
    Stuck(Reason),
    Unstuck,
    /// Its work has passed its own check, and is to be judged or to win first.
    Passed,
    /// A judge is to look at this work.
    Summoned(Docket),
    /// A judge has given up on the work that it was summoned for.
    Dismissed,
    /// What a judge has said, or what was said of a writer's work.
    Ruled(Ruling),
    /// It no longer counts: another candidate has won, or its lead has cancelled it.
    SetAside,
    Sent(Letter),
    Heard {
        reader: Who,
        items: Vec<Item>,
    },
}

impl From<Fact> for Change {
    fn from(fact: Fact) -> Self {
        Self::Noted(fact)
    }
}
