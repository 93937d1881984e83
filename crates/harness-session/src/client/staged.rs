//! A later prompt that goes into the caller's own commit.

use collab_core::{Code, Error, TurnId, store::Commit};

use super::{Session, Turn};
use crate::{
    Prompt,
    command::{Command, Request},
    journal::inbox,
    refusal,
};

impl Session {
    /// Adds the next prompt of a detached session to the caller's own commit, as
    /// [`SessionBuilder::stage`](super::SessionBuilder::stage) does for the first.
    ///
    /// It gives the id that the turn will have, and the journal's position now. Once the commit is
    /// applied, pass both to [`turn_staged_as`](Self::turn_staged_as).
    pub async fn stage(
        &self,
        commit: &mut Commit,
        prompt: impl Into<Prompt>,
    ) -> Result<(TurnId, u64), Error> {
        let (prompt, turn) = (prompt.into().checked().await?, TurnId::random());
        let head = inbox::head(self.store(), self.id()).await?;
        let state = self.state().await?;
        refusal::check_machine(&state)?;
        if state.has_open_work() {
            return Err(refusal::busy());
        }
        inbox::push(commit, self.id(), head, &Request::new(Command::Send { turn, prompt }))?;
        Ok((turn, state.seq))
    }

    /// Like [`staged_turn`](Self::staged_turn), for a prompt from [`stage`](Self::stage).
    pub async fn turn_staged_as(&self, staged: TurnId, seq: u64) -> Result<Turn, Error> {
        let sends = |request: &Request| matches!(request.command, Command::Send { turn, .. } if turn == staged);
        let Some(request) =
            inbox::after(self.store(), self.id(), 0).await?.into_iter().rfind(sends)
        else {
            let message = format!("session {} has no staged turn {staged}", self.id());
            return Err(Error::new(Code::NoTurn, message));
        };
        let mut before = self.state().await?;
        before.seq = seq;
        Ok(Turn::new(self.clone(), self.await_reply(&before, request.id).await??.into_turn()?))
    }
}
