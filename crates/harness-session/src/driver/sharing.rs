//! Keeping the machine told of the budget that the session shares.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use collab_core::{
    Error,
    store::{Commit, StoreError},
};

use super::Driver;
use crate::{
    Balance, Settings, SharedBudget, Spent,
    clock::now,
    machine::{Input, Shared},
};

/// How soon a turn that makes no request hears that the others have spent the budget.
const LOOK_EVERY: Duration = Duration::from_secs(1);

impl Driver {
    fn shared_budget(&self, settings: &Settings) -> Option<SharedBudget> {
        Some(SharedBudget::new(Arc::clone(&self.context.store), settings.get_shared_budget()?))
    }

    pub(super) fn next_look(&self) -> Option<Instant> {
        let state = self.machine.state();
        let is_due = state.settings.get_shared_budget().is_some() && !state.turns.is_empty();
        is_due.then(|| self.looked_at + LOOK_EVERY)
    }

    /// Reads the budget that the session would share after these changes.
    pub(super) async fn look_at_budget(&mut self, changes: &Settings) -> Result<(), Error> {
        let budget = self
            .shared_budget(changes)
            .or_else(|| self.shared_budget(&self.machine.state().settings));
        if let Some(budget) = budget {
            let news = self.news(budget.balance().await?);
            self.machine.handle(news, now());
        }
        Ok(())
    }

    /// Applies a commit, and with it adds to the shared budget.
    pub(super) async fn apply(&mut self, commit: &Commit, spent: Spent) -> Result<(), StoreError> {
        let budget = self.shared_budget(&self.machine.state().settings);
        let Some(budget) = budget.filter(|_| spent != Spent::default()) else {
            return commit.apply(&*self.context.store).await;
        };
        let news = self.news(budget.change(commit, |balance| balance.spent.add(spent)).await?);
        self.results.push_back(news);
        Ok(())
    }

    fn news(&mut self, balance: Balance) -> Input {
        self.looked_at = now();
        Input::Shared(Shared {
            limits_cost: balance.budget.cost.is_some(),
            reached: balance.reached(),
        })
    }
}
