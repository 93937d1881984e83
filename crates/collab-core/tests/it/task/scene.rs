//! A task with a coordinator, and short ways to move it.

use std::{fmt::Debug, time::Duration};

use collab_core::{
    Code, Error,
    task::{
        Access, Assign, Attempt, AttemptId, Binding, Body, Claim, Coordinator, Entry, Envelope,
        Note, Party, Report, Scope, Submitted, Takeover, Target, Task,
    },
};
use serde_json::Value;

use super::fakes::FaultyStore;

pub(crate) const MINUTE: Duration = Duration::from_secs(60);

pub(crate) struct Scene {
    pub(crate) store: FaultyStore,
    pub(crate) lead: Coordinator,
    /// Opened apart, as another process would.
    pub(crate) task: Task,
}

impl Scene {
    pub(crate) async fn new() -> Self {
        Self::on(&FaultyStore::default(), "t").await
    }

    pub(crate) async fn on(store: &FaultyStore, id: &str) -> Self {
        let task = Task::create(store.clone(), id.parse().unwrap(), Value::Null).await.unwrap();
        let lead = task.take_over(bid("first")).await.unwrap();
        let task = Task::open(store.clone(), task.id().clone()).await.unwrap();
        Self { store: store.clone(), lead, task }
    }

    /// A scene whose subtask `a` is accepted and holds the claim `db`.
    pub(crate) async fn started() -> (Self, Target) {
        let scene = Self::new().await;
        let target = scene.start("a", [db()]).await;
        (scene, target)
    }

    /// An `ASSIGN` to no one in particular, not yet submitted.
    pub(crate) async fn offer(&self, subtask: &str, claims: impl Into<Vec<Claim>>) -> Envelope {
        let id = self.lead.next_attempt(&subtask.parse().unwrap()).await.unwrap();
        self.lead.envelope(&id, Assign::new(claims.into()).with_proof(Scope::Contained))
    }

    pub(crate) async fn assign(
        &self,
        subtask: &str,
        claims: impl Into<Vec<Claim>>,
    ) -> Result<AttemptId, Error> {
        let assign = self.offer(subtask, claims).await.addressed_to(coder());
        self.lead.submit(&assign).await.map(|_| assign.attempt().unwrap())
    }

    pub(crate) async fn start(&self, subtask: &str, claims: impl Into<Vec<Claim>>) -> Target {
        let id = self.assign(subtask, claims).await.unwrap();
        self.say(&id, binding().await).await.unwrap();
        self.task.target(&id.subtask).await.unwrap()
    }

    pub(crate) async fn say(
        &self,
        id: &AttemptId,
        body: impl Into<Body>,
    ) -> Result<Submitted, Error> {
        self.task.submit(&Envelope::new(id, coder(), 1, body)).await
    }

    pub(crate) async fn attempt(&self, subtask: &str) -> Attempt {
        self.task.subtask(&subtask.parse().unwrap()).await.unwrap().unwrap().attempt
    }

    pub(crate) async fn holds_db(&self) -> bool {
        self.task.board().conflict(&[db()]).await.unwrap().is_some()
    }

    pub(crate) async fn history(&self) -> Vec<Entry> {
        let (mut log, mut all) = (self.task.log(0), Vec::new());
        loop {
            match log.next_page().await.unwrap() {
                page if page.is_empty() => return all,
                page => all.extend(page),
            }
        }
    }

    /// The types of the recorded envelopes after the `HANDOFF`, `ASSIGN` and `ACK` of `started`.
    pub(crate) async fn types_since_start(&self) -> Vec<String> {
        let name = |entry: &Entry| {
            let json = serde_json::to_value(&entry.envelope).unwrap();
            json["type"].as_str().unwrap().to_owned()
        };
        self.history().await.iter().skip(3).map(name).collect()
    }
}

pub(crate) fn bid(holder: &str) -> Takeover {
    Takeover::new(Party::agent("lead"), holder, MINUTE)
}

pub(crate) fn coder() -> Party {
    Party::agent("coder").on_harness("codex")
}

pub(crate) fn db() -> Claim {
    Claim::named(Access::Write, "db")
}

pub(crate) async fn binding() -> Binding {
    Binding::new("fake", "/").await.unwrap().with_conversation("thread").with_run("turn")
}

pub(crate) fn report() -> Report {
    Report::success(Note::new("done"))
}

#[track_caller]
pub(crate) fn code<T: Debug>(result: Result<T, Error>) -> Code {
    result.unwrap_err().code()
}
