//! A person's verdicts and answers.

use std::sync::Arc;

use collab_core::{
    Code, Error, MessageId, SessionId,
    task::{SubtaskId, TaskId},
};
use harness_session::Catalog;

use super::granted;
use crate::{
    OpenQuestion, PlanRunner, Ruling,
    machine::{Call, Caller, Input},
};

impl PlanRunner {
    /// Accepts or rejects the work of a subtask whose judge is a person. A candidate's own id picks
    /// that candidate. The task's own agents and checks are refused with `inside_session`.
    pub async fn rule(
        &self,
        task: &TaskId,
        subtask: &SubtaskId,
        mut ruling: Ruling,
    ) -> Result<(), Error> {
        let (mut journal, place) = self.find(task, subtask).await?;
        self.require_outsider(&journal.state).await?;
        let step = &journal.state.subtasks[place].step;
        ruling.candidate = ruling.candidate.or(step.candidate().filter(|_| step.id == *subtask));
        journal.submit(Input::Call(Caller::Person, Call::Rule(place, ruling))).await
    }

    /// The open question that a session's agent has asked with its team's tools.
    pub async fn question_of(&self, session: SessionId) -> Result<Option<OpenQuestion>, Error> {
        let Some((task, subtask)) = self.subtask_of(session).await? else { return Ok(None) };
        Ok(OpenQuestion::of(&self.journal(&task).await?.state, &subtask))
    }

    /// Answers that question. The task's own agents and checks are refused with `inside_session`.
    pub async fn answer(&self, session: SessionId, text: &str) -> Result<(), Error> {
        let no_member = || Error::new(Code::StaleReview, "the session is part of no team");
        let (task, to) = self.subtask_of(session).await?.ok_or_else(no_member)?;
        let (mut journal, id) = (self.journal(&task).await?, MessageId::random());
        self.require_outsider(&journal.state).await?;
        journal
            .submit(Input::Call(Caller::Person, Call::Answer { id, to, text: text.to_owned() }))
            .await?;
        self.steer(&mut journal, id).await;
        Ok(())
    }

    async fn subtask_of(&self, session: SessionId) -> Result<Option<(TaskId, SubtaskId)>, Error> {
        let status = Catalog::new(Arc::clone(&self.store)).status(session).await?;
        // Another program's tools have grants of their own.
        Ok(status.settings.for_host().tools.as_deref().and_then(|grant| granted(grant).ok()))
    }
}
