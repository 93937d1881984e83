//! Reading an attempt from the record, and speaking for its assignee.

use collab_core::{
    Code, Error, MessageId,
    task::{
        Answer, Attempt, AttemptId, Binding, Body, Decision, Envelope, Note, Party, Runner, Target,
        Task,
    },
};

use super::Attendant;
use crate::plan::{allow, assign::message_id, attempt_runner::Progress, to_json};

pub(super) async fn open_attempt(task: &Task, id: &AttemptId) -> Result<Attempt, Error> {
    let latest = task.subtask(&id.subtask).await?.map(|subtask| subtask.attempt);
    let open = latest.filter(|attempt| attempt.id == *id && !attempt.state.is_closed());
    open.ok_or_else(|| Error::new(Code::AttemptClosed, format!("{id} is closed")))
}

impl Attendant {
    /// The attempt as it is now; `attempt_closed` once it is over.
    pub(in crate::plan) async fn current(&self) -> Result<Attempt, Error> {
        open_attempt(&self.task, &self.attempt.id).await
    }

    pub(in crate::plan) async fn target(&self) -> Result<Target, Error> {
        let target = self.task.target(&self.attempt.id.subtask).await?;
        self.current().await.map(|_| target)
    }

    /// Accepts the attempt, unless that is done.
    pub(in crate::plan) async fn acknowledge(&self) -> Result<(), Error> {
        if self.current().await?.binding.is_some() {
            return Ok(());
        }
        let terms = &self.assignment.job.terms;
        let progress = Progress { unlaunched: terms.background, ..Progress::default() };
        let binding = Binding::new(self.runner.name(), &terms.cwd).await?;
        self.say("accepted", binding.with_data(to_json(&progress)?).into()).await
    }

    /// Adds to the binding, and gives the attempt as it is afterwards.
    ///
    /// A cancel is recorded before it reads the binding. So either it sees what is written here, or
    /// the attempt that comes back shows the cancel.
    pub(super) async fn rebind(
        &self,
        change: impl FnOnce(&mut Binding, &mut Progress),
    ) -> Result<Attempt, Error> {
        let mut binding = self.target().await?.binding;
        let mut progress = Progress::of(&binding)?;
        change(&mut binding, &mut progress);
        self.task
            .submit(&self.envelope(binding.with_data(to_json(&progress)?).into()).await?)
            .await?;
        self.current().await
    }

    /// Sends a message once. What an earlier attendant said to the same purpose stands.
    pub(super) async fn say(&self, purpose: &str, body: Body) -> Result<(), Error> {
        let envelope = self.envelope(body).await?.with_id(message_id(&self.attempt, purpose));
        allow(Code::MessageConflict, self.task.submit(&envelope).await)
    }

    /// Closes a question, if it is open. A decision is the word of whoever answered the host.
    pub(super) async fn answer(
        &self,
        question: MessageId,
        decision: Decision,
    ) -> Result<(), Error> {
        while self.current().await?.questions.iter().any(|open| open.id == question) {
            let answer = Answer::new(decision, Note::default());
            let envelope = if decision == Decision::Withdraw {
                self.envelope(answer.into()).await?
            } else {
                let epoch = self.task.read(|record| record.epoch()).await?;
                Envelope::new(&self.attempt.id, Party::operator("reviewer"), epoch, answer)
            };
            match self.task.submit(&envelope.in_reply_to(question)).await {
                Err(error) if matches!(error.code(), Code::StaleEpoch | Code::UnknownMessage) => {}
                answered => return answered.map(drop),
            }
        }
        Ok(())
    }

    async fn envelope(&self, body: Body) -> Result<Envelope, Error> {
        let Attempt { id, assignee, epoch, .. } = self.current().await?;
        let nobody = || Error::new(Code::NotAcknowledged, format!("no node has taken {id}"));
        Ok(Envelope::new(&id, assignee.ok_or_else(nobody)?, epoch, body))
    }
}
