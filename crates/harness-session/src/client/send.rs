//! Sending prompts and steers.

use collab_core::{
    Code, Error, TurnId,
    store::{Commit, StoreError},
};

use super::{Prepared, Session, Steer, Turn};
use crate::{
    Entry, Event, Prompt, Settings,
    command::{Command, Mark, Request},
    journal::{State, keys},
    refusal,
};

impl Session {
    /// Starts a turn, after resuming or recovering the session if need be. Returns once the prompt
    /// is in the journal; it is sent at most once. After any error but `commit_unknown`, it has not
    /// run and never will.
    pub async fn send(&self, prompt: impl Into<Prompt>) -> Result<Turn, Error> {
        self.send_with(prompt, Settings::new()).await
    }

    /// Starts a turn with changed settings. Later turns inherit them.
    pub async fn send_with(
        &self,
        prompt: impl Into<Prompt>,
        changes: Settings,
    ) -> Result<Turn, Error> {
        self.prepare(prompt, changes).await?.start().await
    }

    /// The first half of [`send_with`](Self::send_with), which checks and sends nothing yet.
    pub async fn prepare(
        &self,
        prompt: impl Into<Prompt>,
        changes: Settings,
    ) -> Result<Prepared, Error> {
        let (prompt, changes) = (prompt.into().checked().await?, changes.checked().await?);
        Ok(Prepared::unsent(self.clone(), prompt, changes, None))
    }

    pub(super) async fn submit_prompt(&self, request: Request) -> Result<Mark, Error> {
        if let Command::Send { prompt, .. } = &request.command
            && let Some(key) = prompt.get_key()
        {
            self.bind_key(key, prompt).await?;
            if let Some(first) = keys::spent_on(self.store(), prompt).await? {
                return Ok(first);
            }
        }
        self.submit_for_turn(request).await
    }

    async fn bind_key(&self, key: &str, prompt: &Prompt) -> Result<(), Error> {
        // Read first: if this very key made the session busy, its binding is then sure to be found.
        let state = self.state().await?;
        let fingerprint = keys::fingerprint(prompt, &state.profile.host, &state.cwd);
        loop {
            match keys::binding(self.store(), key).await? {
                Some(bound) if bound.session == self.id() && bound.fingerprint == fingerprint => {
                    return Ok(());
                }
                Some(bound) => return Err(keys::conflict(key, bound)),
                // A refused send should not use up its key.
                None if self.is_busy(&state).await? => return Err(refusal::busy()),
                None => {}
            }
            let mut commit = Commit::new();
            keys::bind(
                &mut commit,
                key,
                keys::Binding { session: self.id(), origin: None, fingerprint },
            );
            match commit.unsynced().apply(self.store()).await {
                Err(StoreError::KeyTaken(_)) => {}
                bound => return Ok(bound?),
            }
        }
    }

    async fn is_busy(&self, state: &State) -> Result<bool, Error> {
        Ok(state.connected && state.has_open_work() && self.is_held().await?)
    }

    /// Adds text to the running turn. Returns once it is in the journal; it is sent at most once.
    pub async fn steer(&self, prompt: impl Into<Prompt>) -> Result<Steer, Error> {
        let turn = self.state().await?.turns.first().ok_or_else(refusal::not_running)?.mark.turn;
        self.steer_as(turn, TurnId::random(), prompt).await
    }

    /// The steer that an entry of this session's journal announces, if it is an [`Event::SteerSent`].
    pub fn steer_of(&self, entry: &Entry) -> Option<Steer> {
        let Event::SteerSent { steer, .. } = entry.event else { return None };
        Some(Steer::new(self.clone(), Mark { turn: steer, seq: entry.seq }))
    }

    /// Like [`steer`](Self::steer), for this turn alone and under an id of the caller's choice.
    pub async fn steer_as(
        &self,
        turn: TurnId,
        steer: TurnId,
        prompt: impl Into<Prompt>,
    ) -> Result<Steer, Error> {
        let prompt = prompt.into().checked().await?;
        if prompt.get_key().is_some() {
            return Err(Error::new(Code::InvalidArgument, "a steer takes no key"));
        }
        let request = Request::new(Command::Steer { turn, steer, prompt });
        Ok(Steer::new(self.clone(), self.submit_for_turn(request).await?))
    }
}
