//! Giving an attempt its agent. The session and its prompt go into the transaction that says so,
//! so a crash leaves either a whole attempt or none.

use std::sync::Arc;

use collab_core::{
    Error,
    store::Commit,
    task::{Binding, Party},
};
use harness_session::{Session, SessionRunner};

use crate::{
    PlanRunner,
    briefing::Briefing,
    definition::Job,
    is_outage,
    journal::Journal,
    machine::{Agent, Place},
};

/// Adds a session, or the next prompt of the session that `continues` had, to `commit`. After an
/// error, it has added nothing.
pub(crate) async fn stage(
    plans: &PlanRunner,
    journal: &Journal,
    place: Place,
    name: &str,
    continues: Option<&Party>,
    commit: &mut Commit,
) -> Result<Agent, Error> {
    let job = &journal.state.subtasks[place].step.job;
    let Job { terms, options } = job;
    let party = Party::agent(name).on_harness(&terms.host);
    let binding = binding(plans, job).await?;
    if terms.background {
        return Ok(Agent { party, binding, follows: None });
    }
    let prompt = options.prompt(Briefing::of(&journal.state, place).prompt(journal.task()).await?);
    if let Some(session) = continues.and_then(|earlier| earlier.session) {
        let staged = async { plans.attach(session).await?.stage(commit, prompt.clone()).await };
        match staged.await {
            Ok((turn, seq)) => {
                let binding = binding.with_run(turn.to_string());
                return Ok(Agent { party: party.in_session(session), binding, follows: Some(seq) });
            }
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => tracing::info!(%session, %error, "the attempt gets a new conversation"),
        }
    }
    let builder =
        Session::builder(plans.hosts.host(&terms.host, options)?, Arc::clone(&plans.store))
            .cwd(&terms.cwd)
            .settings(options.settings(&plans.hosts, &terms.host).await?);
    let builder = terms.resume.iter().fold(builder, |builder, native_id| builder.adopt(native_id));
    Ok(Agent {
        party: party.in_session(builder.stage(commit, prompt).await?),
        binding,
        follows: None,
    })
}

pub(crate) async fn binding(
    plans: &PlanRunner,
    Job { terms, options }: &Job,
) -> Result<Binding, Error> {
    if !terms.background {
        return Binding::new(SessionRunner::NAME, &terms.cwd).await;
    }
    Binding::new(plans.hosts.background(&terms.host, options)?.runner().name(), &terms.cwd).await
}
