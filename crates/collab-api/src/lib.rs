#![doc = include_str!("../README.md")]

mod answer;
mod inbox;
mod lead;
mod list;
mod sessions;
mod tasks;

pub use answer::{AnswerDecision, Reply, ReviewAnswer};
use collab_core::Error;
use collab_plan::{Config, PlanRunner};
pub use inbox::{Inbox, Waiting};
pub use lead::Lead;
pub use list::Listing;
use proc_group::Command;
pub use sessions::{CheckedSession, NewSession, NewTurn, Stopped};
pub use tasks::PlanSource;

/// The operations on one store.
#[derive(Debug, Clone)]
pub struct Api {
    plans: PlanRunner,
    coordinator: Command,
    has_user_config: bool,
}

impl Api {
    /// `coordinator` is a program that [resumes](PlanRunner::resume) the task whose id is added as
    /// its last argument.
    pub fn new(plans: PlanRunner, coordinator: Command) -> Self {
        Self { plans, coordinator, has_user_config: false }
    }

    /// Applies the [user's configuration](Config::of_user) to new sessions and plans. Each call reads
    /// it anew, so a rule that the user adds holds at once.
    #[must_use]
    pub fn with_user_config(self) -> Self {
        Self { has_user_config: true, ..self }
    }

    /// The configuration that is in force now.
    pub async fn config(&self) -> Result<Config, Error> {
        match self.has_user_config {
            true => Config::of_user(self.plans.hosts()).await,
            false => Ok(Config::default()),
        }
    }

    /// Its runner under the configuration that is in force now.
    pub async fn configured(&self) -> Result<PlanRunner, Error> {
        Ok(self.plans.clone().config(self.config().await?))
    }

    /// What reads and steers its tasks.
    pub fn plans(&self) -> &PlanRunner {
        &self.plans
    }
}
