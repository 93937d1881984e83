//! Giving an attempt its agent. The session and its prompt go into the transaction that says so,
//! so a crash leaves either a whole attempt or none.

use std::{path::Path, sync::Arc};

use collab_core::{
    Code, Error,
    store::Commit,
    task::{Binding, Party},
};
use harness_session::{Occasion, Prompt, Session, SessionRunner};

use crate::{
    PlanRunner, TurnOptions,
    briefing::{self, Briefing},
    definition::Job,
    is_outage,
    journal::Journal,
    machine::{Agent, Attempt, Phase, Place, State},
    team, words,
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
    let subtask = &journal.state.subtasks[place];
    let job = &subtask.step.job;
    let directory = match subtask.open() {
        Some(Attempt { phase: Phase::Prepared(workspace), .. }) => &workspace.directory,
        _ => &job.terms.cwd,
    };
    let Job { terms, options, .. } = job;
    let party = Party::agent(name).on_harness(&terms.host);
    let binding = binding(plans, job, directory).await?;
    if terms.background {
        return Ok(Agent { party, binding, follows: None });
    }
    let briefing = Briefing::of(&journal.state, place);
    let mut text = match subtask.step.is_judge() {
        true => briefing::for_judge(plans, journal, place).await?,
        false => briefing.prompt(journal.task()).await?,
    };
    if let Some(session) = continues.and_then(|earlier| earlier.session) {
        let staged = async {
            let session = plans.attach(session).await?;
            if session.status().await?.cwd != binding.directory {
                return Err(Error::new(
                    Code::DirectoryMismatch,
                    "its conversation is in another folder",
                ));
            }
            let sequel = briefing.sequel(journal.task()).await?;
            session.stage(commit, sequel.map_or_else(|| options.prompt(&text), Prompt::new)).await
        };
        match staged.await {
            Ok((turn, seq)) => {
                let binding = binding.with_run(turn.to_string());
                return Ok(Agent { party: party.in_session(session), binding, follows: Some(seq) });
            }
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => tracing::info!(%session, %error, "the attempt gets a new conversation"),
        }
        if subtask.files.work.is_some() {
            text.extend(["\n\n", words::NEW_CONVERSATION]);
        }
    }
    let mut settings = settings(plans, &journal.state, job).await?;
    if journal.state.land.is_some() && !terms.only_reads() {
        settings = settings.edit_directory(true);
    }
    if terms.team.is_some() || subtask.step.is_judge() {
        settings = settings.tools(team::grant(&journal.state.task, &subtask.step.id));
    }
    let builder =
        Session::builder(plans.hosts.host(&terms.host, options)?, Arc::clone(&plans.store))
            .cwd(directory)
            .settings(settings);
    let builder = terms.resume.iter().fold(builder, |builder, native_id| builder.adopt(native_id));
    Ok(Agent {
        party: party.in_session(builder.stage(commit, options.prompt(text)).await?),
        binding,
        follows: None,
    })
}

/// Finds out what would keep this node from running a subtask in a worktree, before it takes it.
pub(crate) async fn require_means(
    plans: &PlanRunner,
    journal: &Journal,
    place: Place,
) -> Result<(), Error> {
    let (state, job) = (&journal.state, &journal.state.subtasks[place].step.job);
    plans.hosts.host(&job.terms.host, &job.options)?.profile()?;
    settings(plans, state, job).await?.checked().await?;
    journal.landing.of_work(plans, &state.task, true).await.map(drop)
}

async fn settings(
    plans: &PlanRunner,
    state: &State,
    job: &Job,
) -> Result<harness_session::Settings, Error> {
    let mut options = TurnOptions::clone(&job.options);
    options.take_tables(&state.tables).await?;
    // Only the coordinator knows whether a failure is final.
    options.notify.iter_mut().for_each(|notify| notify.on.retain(|it| *it != Occasion::Failed));
    let settings = options.settings(&plans.hosts, &job.terms.host).await?.task(state.task.clone());
    Ok(if state.tables.has_budget() {
        settings.shared_budget(state.task.as_str())
    } else {
        settings
    })
}

pub(crate) async fn binding(
    plans: &PlanRunner,
    Job { terms, options, .. }: &Job,
    directory: &Path,
) -> Result<Binding, Error> {
    if !terms.background {
        return Binding::new(SessionRunner::NAME, directory).await;
    }
    Binding::new(plans.hosts.background(&terms.host, options)?.runner().name(), directory).await
}
