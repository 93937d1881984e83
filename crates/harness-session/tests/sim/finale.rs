//! After the last fault: all that is open must end, and the session must work again.

use std::time::Duration;

use collab_core::{Code, Error, store::StreamName};
use harness_session::{Decision, Event, HeldLease, Session, Settings};
use tokio::time::sleep;

use crate::{disk::at_once, schedule::Point, world::Process};

pub const LAST_PROMPT: &str = "the last prompt";

impl Process {
    pub async fn finale(self) {
        if let Err(error) = self.try_finale().await {
            self.world().require(false, format_args!("with no fault left, a call failed: {error}"));
        }
        for process in &mut self.world().processes {
            process.handle = None;
        }
        self.wait_for_quiet().await;
        while self.has_live_holder() {
            sleep(Duration::from_millis(100)).await;
            self.wait_for_quiet().await;
        }
    }

    async fn try_finale(&self) -> Result<(), Error> {
        self.wait_for_quiet().await;
        let session = self.connect(false).await?;
        loop {
            self.tidy_up(&session).await?;
            let mut unlimited = Settings::new().time_limit(Duration::ZERO).keep(Duration::ZERO);
            if self.world().setup.is_unattended {
                unlimited = unlimited.budget(crate::agent::budget(1_000));
            }
            match session.send_with(LAST_PROMPT, unlimited).await {
                Ok(turn) => {
                    let outcome = self.follow(turn, LAST_PROMPT, false).await?;
                    let problem = format!("the last turn ended as {}", outcome.ending);
                    self.world().require(outcome.is_completed(), problem);
                    return Ok(());
                }
                // A dead caller's command was still in the inbox, or recovery needs a person.
                Err(error) if matches!(error.code(), Code::Busy | Code::SessionClosed) => {}
                Err(error) if error.code() == Code::ReconciliationRequired => {
                    self.resolve(&session).await?
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives only the help that a session is allowed to need, until every call has returned.
    async fn tidy_up(&self, session: &Session) -> Result<(), Error> {
        let mut pause = Duration::from_millis(30);
        loop {
            self.wait_for_quiet().await;
            let is_held = self.has_live_holder();
            let (review, is_idle, has_garbled, has_open_calls) = {
                let world = self.world();
                let has_open_calls = world.processes.iter().any(|process| process.open_calls > 0);
                (
                    world.ledger.open_reviews.first().cloned(),
                    world.ledger.is_idle(),
                    world.agent.has_garbled,
                    has_open_calls,
                )
            };
            match review {
                Some(review) if is_held => {
                    self.finish(
                        "an answer",
                        &self.answer(session, &review, Decision::Accept).await,
                    )
                    .await;
                }
                _ if !has_open_calls && (is_idle || !is_held || self.is_blocked()) => return Ok(()),
                _ if has_garbled && is_held && !is_idle && !self.is_blocked() => {
                    drop(session.stop().await?)
                }
                _ => {
                    sleep(pause).await;
                    pause = (pause * 2).min(Duration::from_secs(2));
                }
            }
        }
    }

    /// Only a history that lags can leave a doubt that trying again does not settle.
    async fn resolve(&self, session: &Session) -> Result<(), Error> {
        let is_fair = self.world().setup.history_lags;
        self.world()
            .require(is_fair, "recovery needs a person, although the host's history is whole");
        match session.resolve("I looked").await {
            Err(error) if error.code() != Code::ReconciliationRequired => Err(error),
            _ => Ok(()),
        }
    }

    fn is_blocked(&self) -> bool {
        let world = self.world();
        let mut latest = world.ledger.events().rev();
        let verdict = latest.find(|event| {
            matches!(
                event,
                Event::ReconciliationRequired(_)
                    | Event::TurnStarted { .. }
                    | Event::TurnEnded { .. }
            )
        });
        matches!(verdict, Some(Event::ReconciliationRequired(_)))
    }

    fn has_live_holder(&self) -> bool {
        let world = self.world();
        let journal = StreamName::new("session", world.ledger.session());
        let holder = HeldLease::holder(&world.disk.memory, &journal);
        matches!(at_once(holder), Ok(Some(_)))
    }

    async fn wait_for_quiet(&self) {
        let _ = self.gate(Point::Quiet).await;
    }
}
