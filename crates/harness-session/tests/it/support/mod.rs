//! The scene that every test plays in.

mod store;
mod workers;

use std::{fmt::Debug, time::Duration};

use collab_core::{
    Code, Error, SessionId, TurnId,
    store::{Store, StreamName},
};
use collab_testkit::FakeHost;
use harness_session::{
    Catalog, Choice, Event, Outcome, Phase, Review, ReviewKind, Session, SessionBuilder, Settings,
    Subject, Turn, Worker,
    host::{Activity, HostEvent, IntoHost},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

pub(crate) use self::{
    store::{Mishap, TestStore},
    workers::Workers,
};

pub(crate) struct Scene {
    pub host: FakeHost,
    pub store: TestStore,
    pub workers: Workers,
}

/// Runs a test on a paused clock. A hang ends at once, as an hour in which nothing happens.
pub(crate) fn play(test: impl AsyncFnOnce(&Scene)) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().start_paused(true).build().unwrap().block_on(async {
        let (host, store) = (FakeHost::new(), TestStore::default());
        let workers = Workers::new(worker(&host, &store));
        let scene = Scene { host, store, workers };
        timeout(seconds(3600), test(&scene)).await.expect("the test hangs");
    });
}

pub(crate) fn worker(host: &FakeHost, store: &TestStore) -> Worker {
    let host = host.clone().into_host();
    Worker::new(store.clone(), move |_| Ok(host.clone()))
}

impl Scene {
    pub(crate) fn builder(&self) -> SessionBuilder {
        self.builder_on(self.host.clone())
    }

    pub(crate) fn builder_on(&self, host: FakeHost) -> SessionBuilder {
        Session::builder(host, self.store.clone())
    }

    pub(crate) async fn open(&self) -> Session {
        self.open_with(Settings::new()).await
    }

    pub(crate) async fn open_with(&self, settings: Settings) -> Session {
        self.builder().settings(settings).open().await.unwrap()
    }

    pub(crate) async fn detach(&self) -> Session {
        self.builder().detach(self.workers.clone()).await.unwrap()
    }

    pub(crate) async fn attach(&self, id: SessionId) -> Session {
        Session::attach(self.store.clone(), id, self.workers.clone()).await.unwrap()
    }

    pub(crate) fn catalog(&self) -> Catalog {
        Catalog::new(self.store.clone())
    }

    pub(crate) async fn act(&self, turn: TurnId, activity: Activity) {
        self.host.inject(HostEvent::Activity(turn, activity)).await;
    }

    pub(crate) async fn end(&self, turn: TurnId, outcome: Outcome) {
        self.host.inject(HostEvent::TurnEnded(turn, Box::new(outcome))).await;
    }

    pub(crate) async fn raise(&self, turn: TurnId, request: &str, subject: Subject) {
        let (request, subject) = (request.to_owned(), Box::new(subject));
        self.host.inject(HostEvent::Review { turn, request, subject }).await;
    }

    /// Gives the lease to someone else behind its holder's back.
    pub(crate) async fn steal_lease(&self, session: SessionId) {
        let fence = self.store.holding(&stream(session)).await.unwrap().unwrap().fence();
        self.store.acquire(&stream(session), "thief", seconds(60), Some(fence)).await.unwrap();
    }

    /// The journal as it is stored.
    pub(crate) async fn records(&self, session: SessionId) -> Vec<Value> {
        let page = self.store.read(&stream(session), 0, usize::MAX).await.unwrap();
        page.records()
            .iter()
            .map(|record| serde_json::from_slice(record.bytes()).unwrap())
            .collect()
    }

    /// The prompts that the model would see next.
    pub(crate) async fn transcript(&self, session: &Session) -> Vec<String> {
        self.host.transcript(&session.status().await.unwrap().native_id.unwrap())
    }
}

pub(crate) fn stream(session: SessionId) -> StreamName {
    StreamName::new("session", session)
}

pub(crate) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Lets everything happen that can. The paused clock moves only when no task can go on.
pub(crate) async fn settle() {
    sleep(Duration::from_millis(50)).await;
}

pub(crate) fn approval(summary: &str) -> Subject {
    Subject::new(ReviewKind::Command, summary, [Choice::Accept, Choice::Decline])
}

pub(crate) fn error(code: Code) -> Error {
    Error::new(code, "an injected fault")
}

#[track_caller]
pub(crate) fn refusal<T: Debug>(result: Result<T, Error>) -> Code {
    result.unwrap_err().code()
}

pub(crate) async fn phase(session: &Session) -> Phase {
    session.status().await.unwrap().phase
}

/// Runs a turn that has to say `word`.
pub(crate) async fn say(session: &Session, word: &str) {
    let outcome = session.send(format!("@@say {word}")).await.unwrap().outcome().await.unwrap();
    assert!(outcome.is_completed() && outcome.text() == word, "{outcome:?}");
}

/// Starts a turn that has said something and waits for the release of `gate`.
pub(crate) async fn hold(session: &Session) -> Turn {
    let mut turn = session.send("@@hold gate").await.unwrap();
    while !matches!(turn.next().await.unwrap(), Event::TextDelta { .. }) {}
    turn
}

pub(crate) async fn next_review(turn: &mut Turn) -> Review {
    loop {
        if let Event::ReviewRequested(review) = turn.next().await.expect("a review comes") {
            return *review;
        }
    }
}

/// Starts a turn that waits for an approval.
pub(crate) async fn ask(session: &Session) -> (Turn, Review) {
    let mut turn = session.send("@@run make").await.unwrap();
    let review = next_review(&mut turn).await;
    (turn, review)
}

pub(crate) async fn events(session: &Session) -> Vec<Event> {
    let (mut reader, mut events) = (session.events(0), Vec::new());
    while let Some(entry) = reader.next().await.unwrap() {
        events.push(entry.event);
    }
    events
}

/// The types of the journal's events, as far as they are among `wanted`.
pub(crate) async fn story(session: &Session, wanted: &[&str]) -> Vec<String> {
    let kind = |event: &Event| json!(event)["type"].as_str().unwrap().to_owned();
    events(session).await.iter().map(kind).filter(|kind| wanted.contains(&kind.as_str())).collect()
}

pub(crate) async fn count(session: &Session, kind: &str) -> usize {
    story(session, &[kind]).await.len()
}
