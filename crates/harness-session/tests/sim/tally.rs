//! Counting what the schedules reach, so that a run cannot pass by doing nothing.

use std::fmt;

use collab_core::Code;
use harness_session::{Doubt, Ending, Origin, SteerFate};

use crate::schedule::{FAULTS, Fault, Point};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reached {
    Fault(Fault, Point),
    CrashDuringRecovery,
    LeaseTakenFromFrozenHolder,
    /// The successor has the lease and has not written yet, so the journal's head still fits.
    CommitThatOnlyTheFenceStops,
    UnsyncedCommitLost,
    CheckpointCompared,
    Turn(Origin),
    Ended(Ending),
    Recovered(Ending),
    Steer(SteerFate),
    Doubt(Doubt),
    Resolved,
    ConversationRestarted,
    KeyedSendRepeated,
    DuplicateAnswer,
    RuleDecided {
        accepted: bool,
    },
    BudgetSpent,
    Error(Code),
}

#[derive(Default)]
pub struct Tally(Vec<(Reached, u64)>);

impl Tally {
    pub fn count(&mut self, reached: Reached) {
        self.add(reached, 1);
    }

    pub fn absorb(&mut self, other: Self) {
        for (reached, times) in other.0 {
            self.add(reached, times);
        }
    }

    fn add(&mut self, reached: Reached, times: u64) {
        match self.0.iter_mut().find(|(known, _)| *known == reached) {
            Some((_, total)) => *total += times,
            None => self.0.push((reached, times)),
        }
    }

    /// What a run should have reached and did not.
    pub fn missed(&self) -> Vec<Reached> {
        use Reached::*;
        let faults = FAULTS
            .iter()
            .flat_map(|(fault, points)| points.iter().map(|point| Fault(*fault, *point)));
        let endings = [Ending::Completed, Ending::Interrupted, Ending::Failed];
        let errors = [
            Code::Busy,
            Code::NotRunning,
            Code::AlreadyDecided,
            Code::StaleReview,
            Code::SessionClosed,
            Code::NotAdmitted,
            Code::LeaseHeld,
            Code::LeaseLost,
            Code::StoreUnavailable,
            Code::ReconciliationRequired,
        ];
        faults
            .chain([
                CrashDuringRecovery,
                LeaseTakenFromFrozenHolder,
                CommitThatOnlyTheFenceStops,
                UnsyncedCommitLost,
            ])
            .chain([
                CheckpointCompared,
                Resolved,
                ConversationRestarted,
                KeyedSendRepeated,
                DuplicateAnswer,
                RuleDecided { accepted: true },
                RuleDecided { accepted: false },
                BudgetSpent,
            ])
            .chain([Origin::Prompt, Origin::Steer, Origin::Host].map(Turn))
            .chain(endings.map(Ended))
            .chain(endings.map(Recovered))
            .chain([Recovered(Ending::Lost)])
            .chain([SteerFate::Absorbed, SteerFate::OwnTurn, SteerFate::Dropped].map(Steer))
            .chain(
                [self::Doubt::Stop, self::Doubt::Outcome, self::Doubt::Conversation]
                    .map(Reached::Doubt),
            )
            .chain(errors.map(Error))
            .filter(|wanted| self.0.iter().all(|(reached, _)| reached != wanted))
            .collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows: Vec<_> =
            self.0.iter().map(|(reached, times)| (format!("{reached:?}"), times)).collect();
        rows.sort();
        rows.iter().try_for_each(|(name, times)| writeln!(f, "{times:>10}  {name}"))
    }
}
