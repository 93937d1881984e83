//! All that waits for a person.

use std::collections::{HashMap, HashSet};

use collab_core::{
    Code, Error, ReviewId, SessionId,
    task::{SubtaskId, TaskId},
};
use collab_plan::{ReasonCode, SubtaskState, TaskStatus, shell_word};
use harness_session::{Catalog, Event, Phase};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Api;

/// How far back in a journal the time of a review is looked for.
const RECENT_RECORDS: u64 = 64;

/// What [`Api::inbox`] found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Inbox {
    /// Oldest first.
    pub waiting: Vec<Waiting>,
    /// The tasks and sessions that could not be read, and so may be missing.
    pub problems: Vec<Error>,
}

/// One thing that waits for a person.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Waiting {
    /// `review`, `unknown`, `notification`, or the code of a task's or subtask's `reason`.
    pub kind: String,
    /// What it is. It may hold an agent's text.
    pub summary: String,
    /// The command that deals with it.
    pub command: String,
    /// Since when it has waited, at the most.
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    /// The session that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionId>,
    /// The review or question to answer there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewId>,
    /// The task that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    /// The subtask there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subtask: Option<SubtaskId>,
}

impl Waiting {
    fn new(kind: impl ToString, summary: &str, command: String, since: Option<Timestamp>) -> Self {
        let (kind, summary) = (kind.to_string(), summary.to_owned());
        Self {
            kind,
            summary,
            command,
            since,
            session: None,
            review: None,
            task: None,
            subtask: None,
        }
    }
}

impl Api {
    /// All that waits for a person. Its cost does not grow with the sessions that need nobody.
    pub async fn inbox(&self) -> Result<Inbox, Error> {
        let (catalog, mut found) = (Catalog::new(self.plans.store()), Vec::new());
        let mut askers = HashMap::new();
        for id in self.plans.unsettled().await? {
            let status = async { self.plans.watch(&id).await?.status().await }.await;
            for agent in status.iter().flat_map(TaskStatus::agents) {
                let name = format!("{id}/{}", agent.id);
                askers.extend(agent.reviews.iter().map(|review| (review.id, name.clone())));
            }
            found.push(status.map(of_task));
        }
        for session in catalog.unsettled().await? {
            found.push(of_session(&catalog, session).await);
        }
        let (mut inbox, mut of_tasks) = (Inbox::default(), HashSet::new());
        for found in found {
            match found {
                Ok(items) => {
                    // A task says more about its own attempt than the attempt's session does.
                    of_tasks
                        .extend(items.iter().filter(|it| it.task.is_some()).map(|it| it.session));
                    inbox.waiting.extend(items.into_iter().filter(|it| {
                        it.task.is_some() || it.review.is_some() || !of_tasks.contains(&it.session)
                    }));
                }
                Err(error) if matches!(error.code(), Code::Unsupported | Code::Removed) => {}
                Err(error) => inbox.problems.push(error),
            }
        }
        for item in inbox.waiting.iter_mut().filter(|it| it.task.is_none()) {
            if let Some(asker) = item.review.and_then(|review| askers.get(&review)) {
                item.summary = format!("{asker}: {}", item.summary);
            }
        }
        inbox.waiting.sort_by_key(|it| it.since);
        Ok(inbox)
    }
}

async fn of_session(catalog: &Catalog, session: SessionId) -> Result<Vec<Waiting>, Error> {
    let status = catalog.status(session).await?;
    if status.reviews.is_empty()
        && status.worker_pid.is_some()
        && status.unproven.is_none()
        && status.notify_failure.is_none()
    {
        return Ok(Vec::new());
    }
    let (mut events, mut asked, mut latest) =
        (catalog.events(session, status.last_seq.saturating_sub(RECENT_RECORDS)), Vec::new(), None);
    while let Some(entry) = events.next().await? {
        latest = Some(entry.at);
        if let Event::ReviewRequested(review) = entry.event {
            asked.push((review.id, entry.at));
        }
    }

    let mut items = Vec::new();
    for review in &status.reviews {
        let since = asked.iter().find(|(id, _)| *id == review.id).map(|(_, at)| *at).or(latest);
        let item = Waiting::new("review", &review.headline(), review.command(session), since);
        items.push(Waiting { review: Some(review.id), ..item });
    }
    let mut add =
        |kind, summary: &str, command| items.push(Waiting::new(kind, summary, command, latest));
    if status.phase == Phase::ReconciliationRequired {
        let reason = status.unproven.as_ref().map_or("its turn lost its worker", |it| &it.reason);
        add("unknown", reason, format!("collab recover {session}"));
    }
    if let Some(limit) = &status.budget_spent {
        let flag = if status
            .settings
            .get_budget()
            .tokens
            .is_some_and(|most| most <= status.spent.tokens)
        {
            "tokens N"
        } else {
            "cost USD"
        };
        add(
            "budget",
            &format!("its budget is spent: {limit}"),
            format!("collab send {session} --budget-{flag} 'Go on'"),
        );
    }
    if let Some(failure) = &status.notify_failure {
        add("notification", failure.message(), format!("collab recover {session}"));
    }
    Ok(items.into_iter().map(|it| Waiting { session: Some(session), ..it }).collect())
}

fn of_task(status: TaskStatus) -> Vec<Waiting> {
    let (task, mut items) = (shell_word(status.task.as_str()), Vec::new());
    for subtask in status.agents() {
        let Some((reason, command)) = subtask.reason.as_ref().zip(subtask.remedy(&status.task))
        else {
            continue;
        };
        let kind = match subtask.state {
            SubtaskState::Unknown => subtask.state.to_string(),
            _ => reason.code.to_string(),
        };
        let question = subtask.question.as_ref().filter(|_| reason.code == ReasonCode::Question);
        let item = Waiting::new(
            kind,
            &format!("{}/{}: {}", status.task, subtask.id, reason.message),
            command,
            subtask.started,
        );
        items.push(Waiting {
            session: subtask.session,
            review: question.map(|it| it.id),
            subtask: Some(subtask.id.clone()),
            ..item
        });
    }
    if let Some(reason) = &status.reason {
        let command = match reason.code {
            ReasonCode::NoCoordinator => format!("collab task resume {task}"),
            _ => "collab task run PLAN --amend".to_owned(),
        };
        items.push(Waiting::new(
            reason.code,
            &format!("{}: {}", status.task, reason.message),
            command,
            status.started,
        ));
    }
    if let Some(why) = &status.notify_failure {
        items.push(Waiting::new(
            "notification",
            why,
            format!("collab task resume {task}"),
            status.started,
        ));
    }
    items.into_iter().map(|it| Waiting { task: Some(status.task.clone()), ..it }).collect()
}
