//! Counting what the agent spends, and ending its turn when a budget is spent.

use collab_core::{Code, Error, TurnId};

use super::Machine;
use crate::{
    Failure, FailureKind, InterruptReason, Outcome, Spent, Usage, host::Opened, journal::Record,
};

/// What the driver last saw of the budget that the session shares.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Shared {
    pub limits_cost: bool,
    /// The limit that has been reached, in words.
    pub reached: Option<String>,
}

impl Machine {
    /// Why nothing more may be spent under these settings.
    pub(super) fn budget_failure(&self, settings: &crate::Settings) -> Option<Failure> {
        let own = settings.get_budget().reached(self.state.spent).map(|it| ("the session's", it));
        let (whose, limit) = own.or(self.shared.reached.clone().map(|it| ("the task's", it)))?;
        Some(Failure::new(FailureKind::Budget, format!("{whose} budget is spent: {limit}")))
    }

    pub(super) fn enforce_budget(&mut self) {
        let is_at_work = self.state.turns.iter().any(|open| open.interrupt.is_none());
        if self.is_up() && is_at_work && self.budget_failure(&self.state.settings).is_some() {
            self.interrupt_all(InterruptReason::Budget);
            self.stop_wanted = true;
        }
    }

    pub(super) fn limits_cost(&self, settings: &crate::Settings) -> bool {
        settings.get_budget().cost.is_some() || self.shared.limits_cost
    }

    /// Refuses a limit on cost that could never be reached.
    pub(super) fn check_price(&self, settings: &crate::Settings) -> Result<(), Error> {
        match &self.priced_model {
            Some(model) if self.limits_cost(settings) && settings.price_of(model).is_none() => {
                let host = &self.state.profile.host;
                let message = format!(
                    "{host} reports no cost, so a budget in dollars needs [price.{model:?}]"
                );
                Err(Error::new(Code::Unsupported, message))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn learn_model(&mut self, opened: &Opened) {
        self.priced_model =
            (!opened.reports_cost).then(|| opened.model.clone().unwrap_or_default());
    }

    fn add_cost(&self, usage: &mut Usage) {
        let price =
            self.priced_model.as_ref().and_then(|model| self.state.settings.price_of(model));
        usage.cost_usd = usage.cost_usd.or(price.map(|price| price.of(usage)));
    }

    pub(super) fn on_used(&mut self, turn: TurnId, mut usage: Usage) {
        self.add_cost(&mut usage);
        self.spend(turn, Spent::of(&usage));
    }

    /// Counts what the turn's requests have not, such as a sub-agent's or a recovered turn's.
    pub(super) fn count_rest(&mut self, turn: TurnId, outcome: &mut Outcome) {
        self.add_cost(&mut outcome.usage);
        let counted = self.state.turn(turn).map(|open| open.spent).unwrap_or_default();
        self.spend(turn, Spent::of(&outcome.usage).beyond(counted));
    }

    /// Without a budget nothing is recorded, so that a plain turn costs no more commits.
    fn spend(&mut self, turn: TurnId, spent: Spent) {
        if self.state.settings.has_budget() && spent != Spent::default() {
            self.step.spent.add(spent);
            self.record(Record::Spent { turn, spent });
        }
    }
}
