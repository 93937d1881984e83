//! What callers do through the public API, and the checks on what they are told.

use std::{sync::Arc, time::Duration};

use collab_core::{Code, Error, TurnId};
use harness_session::{
    Catalog, Decision, Event, Outcome, Phase, Prompt, Review, Session, Settings, Turn,
};
use proc_group::StopReport;
use tokio::{sync::OnceCell, time::timeout};

use crate::{
    schedule::{Call, Point},
    tally::Reached,
    world::{CALL, LEASE_TIME, Process},
};

impl Process {
    /// Makes a call on this process's handle, which is opened or attached first if need be.
    pub fn begin_call(&self, number: usize, embeds: bool, call: Call) {
        // A watcher returns only when the session has no holder, so nobody waits for it.
        let awaited = usize::from(!matches!(call, Call::Watch));
        let handle = {
            let mut world = self.world();
            world.note(format_args!("{self:?} call {number}: {call:?}, embedded: {embeds}"));
            let state = &mut world.processes[self.pid];
            state.open_calls += awaited;
            Arc::clone(state.handle.get_or_insert_default())
        };
        let this = self.clone();
        self.spawn(CALL.scope(number, async move {
            let result = match call {
                Call::Watch => {
                    drop(handle);
                    this.watch().await
                }
                _ => this.call_on(handle, embeds, number, call).await,
            };
            this.finish("a call", &result).await;
            this.world().processes[this.pid].open_calls -= awaited;
        }));
    }

    /// Notes how a call or a worker ended, and checks that the faults can explain it.
    pub async fn finish<T>(&self, what: &str, result: &Result<T, Error>) {
        let error = result.as_ref().err();
        if self.gate(Point::Return).await.is_err() {
            return;
        }
        let mut world = self.world();
        world.note(format_args!("{self:?} {what} ends: {:?}", error.map(Error::code)));
        if let Some(error) = error {
            world.tally.count(Reached::Error(error.code()));
            let is_a_bug = matches!(
                error.code(),
                Code::StoreDamaged
                    | Code::StoreConflict
                    | Code::KeyTaken
                    | Code::KeyConflict
                    | Code::HostProtocol
            ) || (error.code() == Code::LeaseLost
                && !world.is_harmed
                && !world.ledger.is_idle());
            world
                .require(!is_a_bug, format_args!("{what} failed with {:?}: {error}", error.code()));
        }
    }

    async fn call_on(
        &self,
        handle: Arc<OnceCell<Session>>,
        embeds: bool,
        number: usize,
        call: Call,
    ) -> Result<(), Error> {
        let session = handle.get_or_try_init(|| self.connect(embeds)).await?;
        let result = self.call(session, number, call).await;
        let may_be_closed = embeds && (result.is_err() || matches!(call, Call::Close));
        if may_be_closed && session.status().await.is_ok_and(|status| status.phase == Phase::Closed)
        {
            self.world().processes[self.pid].handle = None;
        }
        result
    }

    pub async fn connect(&self, embeds: bool) -> Result<Session, Error> {
        let id = self.world().ledger.session();
        if !embeds {
            return Session::attach(self.clone(), id, self.clone()).await;
        }
        let mut builder =
            Session::builder(self.clone(), self.clone()).resume(id).lease_time(LEASE_TIME);
        if self.world().setup.checkpoints_each_step {
            builder = builder.checkpoint_each_commit();
        }
        if self.world().setup.has_admission_hook {
            builder = builder.admission(self.clone());
        }
        builder.open().await
    }

    async fn call(&self, session: &Session, number: usize, call: Call) -> Result<(), Error> {
        match call {
            Call::Send { key: Some(key), attentive } => {
                let text = format!("keyed prompt {key}");
                let is_repeat = self.world().ledger.id_of(&text).is_some();
                let turn = session.send(Prompt::new(&text).key(&text)).await?;
                if is_repeat {
                    self.world().tally.count(Reached::KeyedSendRepeated);
                }
                self.follow(turn, &text, attentive).await?;
            }
            Call::Send { key: None, attentive } => {
                self.send(session, number, Settings::new(), attentive).await?
            }
            Call::SendWithModel => {
                self.send(session, number, Settings::new().model(number.to_string()), true).await?
            }
            Call::SendAndLeave(millis) => {
                let send = self.send(session, number, Settings::new(), false);
                let sent = timeout(Duration::from_millis(millis), send).await;
                self.world().processes[self.pid].handle = None;
                sent.unwrap_or(Ok(()))?;
            }
            Call::Steer => {
                let text = format!("steer {number}");
                let steer =
                    session.steer(&*text).await.inspect_err(|error| self.refused(&text, error))?;
                self.check_accepted(&text, steer.id());
                if let Some(turn) = steer.own_turn().await? {
                    self.follow(turn, &text, false).await?;
                }
            }
            Call::Interrupt => {
                let Some(turn) = self.world().ledger.open_turns.first().copied() else {
                    return Ok(());
                };
                self.check_outcome(turn, &session.interrupt(turn).await?);
            }
            Call::Answer { accept } => {
                let Some(review) = self.world().ledger.reviews().next_back().cloned() else {
                    return Ok(());
                };
                let decision = if accept { Decision::Accept } else { Decision::Decline(None) };
                self.answer(session, &review, decision).await?;
            }
            Call::Stop => self.stop(session.stop()).await?,
            Call::Close => self.stop(session.close()).await?,
            Call::Recover => session.recover().await?,
            Call::Resolve => session.resolve("I looked").await?,
            Call::Watch => unreachable!("a watcher needs no handle"),
        }
        Ok(())
    }

    async fn send(
        &self,
        session: &Session,
        number: usize,
        changes: Settings,
        attentive: bool,
    ) -> Result<(), Error> {
        let text = format!("prompt {number}");
        let turn = session
            .send_with(&*text, changes)
            .await
            .inspect_err(|error| self.refused(&text, error))?;
        self.follow(turn, &text, attentive).await.map(drop)
    }

    async fn stop(
        &self,
        stop: impl Future<Output = Result<StopReport, Error>>,
    ) -> Result<(), Error> {
        let host = self.world().live_host();
        let is_proven = stop.await?.stopped();
        let mut world = self.world();
        let lives_on = host.is_some() && world.live_host() == host;
        world.require(!(is_proven && lives_on), "a stop counts as proven, and the host lives on");
        Ok(())
    }

    fn refused(&self, text: &str, error: &Error) {
        let mut world = self.world();
        if error.code() != Code::CommitUnknown && !world.is_dead(self.pid) {
            world.ledger.refused.push(text.to_owned());
        }
    }

    fn check_accepted(&self, text: &str, id: TurnId) {
        let mut world = self.world();
        let is_recorded = world.ledger.id_of(text) == Some(id);
        world.require(
            is_recorded,
            format_args!("{text:?} was accepted under an id that is not on disk for it"),
        );
    }

    fn check_outcome(&self, turn: TurnId, outcome: &Outcome) {
        let mut world = self.world();
        let is_recorded = world.ledger.end_of(turn) == Some(outcome);
        world.require(is_recorded, "a caller got an outcome that is not on disk");
    }

    pub async fn follow(
        &self,
        mut turn: Turn,
        text: &str,
        attentive: bool,
    ) -> Result<Outcome, Error> {
        let id = turn.id();
        self.check_accepted(text, id);
        let mut seen = None;
        while let Some(entry) = turn.next_entry().await {
            self.world().check_published(&entry, seen.unwrap_or(0), |event| match event.turn() {
                Some(turn) => turn == id,
                None => seen.is_some(),
            });
            seen = Some(entry.seq);
            if let (Event::ReviewRequested(review), true) = (&entry.event, attentive) {
                self.finish(
                    "an answer",
                    &self.answer(turn.session(), review, Decision::Accept).await,
                )
                .await;
            }
        }
        turn.outcome().await.inspect(|outcome| self.check_outcome(id, outcome))
    }

    pub async fn answer(
        &self,
        session: &Session,
        review: &Review,
        decision: Decision,
    ) -> Result<(), Error> {
        let answered = session.answer(review, decision.clone()).await?;
        let mut world = self.world();
        let is_recorded = world.ledger.decision_on(review.id) == Some(&decision);
        world.require(is_recorded, "an answer was accepted, and is not the decision on disk");
        let was_taken = world.ledger.delivered.contains(&review.subject.summary);
        world.require(was_taken || !answered.delivered, "a caller was wrongly told of a delivery");
        if answered.duplicate {
            world.tally.count(Reached::DuplicateAnswer);
        } else {
            let is_first = !world.ledger.won.contains(&review.id);
            world.require(is_first, "two answers to one review both won");
            world.ledger.won.push(review.id);
        }
        Ok(())
    }

    async fn watch(&self) -> Result<(), Error> {
        let id = self.world().ledger.session();
        let (mut events, mut seen) = (Catalog::new(self.clone()).events(id, 0), 0);
        while let Some(entry) = events.follow().await? {
            self.world().check_published(&entry, seen, |_| true);
            seen = entry.seq;
        }
        Ok(())
    }
}
