//! The host under test, and the witnesses of what it does.

use std::cell::RefCell;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use collab_core::store::{IntoStore, Memory, Store};
use collab_core::{Code, Error};
use harness_session::host::{Feature, Host, IntoHost};
use harness_session::{
    Event, Outcome, Permissions, Prompt, Session, SessionBuilder, Settings, Turn,
};
use serde_json::json;
use tempfile::TempDir;

use crate::{Call, FakeHost, Sealed};

/// A host with a place to work in, and a record of what reaches its model.
#[derive(Debug)]
pub struct Stage {
    pub(super) host: Arc<dyn Host>,
    pub(super) may_write: Permissions,
    pub(super) other_model: String,
    store: Arc<dyn Store>,
    sessions: RefCell<Vec<Session>>,
    backdrop: Backdrop,
}

#[derive(Debug)]
enum Backdrop {
    Sealed(Sealed),
    Fake(FakeHost, TempDir),
}

impl Stage {
    /// A real host that runs with only the seal's variables, and by default asks before it writes.
    ///
    /// Under the permissions `may_write` it edits files in its directories, and in no others, without asking.
    pub fn sealed(sealed: Sealed, host: impl IntoHost, may_write: impl Into<Permissions>) -> Self {
        Self::new(host.into_host(), may_write.into(), Backdrop::Sealed(sealed))
    }

    /// The fake host. It has no files or processes, so what the rules say of those is not checked.
    ///
    /// # Panics
    ///
    /// If a scratch folder cannot be made.
    pub fn fake(host: FakeHost) -> Self {
        let folder = tempfile::tempdir().expect("cannot make a scratch folder");
        Self::new(host.clone().into_host(), FakeHost::unasked(), Backdrop::Fake(host, folder))
    }

    /// Names a model other than its default, for a host that lists none and does not take just any.
    #[must_use]
    pub fn with_other_model(self, model: &str) -> Self {
        Self { other_model: model.to_owned(), ..self }
    }

    fn new(host: Arc<dyn Host>, may_write: Permissions, backdrop: Backdrop) -> Self {
        Self {
            host,
            may_write,
            other_model: "another-model".to_owned(),
            store: Memory::new().into_store(),
            sessions: RefCell::default(),
            backdrop,
        }
    }

    pub(super) fn seal(&self) -> Option<&Sealed> {
        if let Backdrop::Sealed(sealed) = &self.backdrop { Some(sealed) } else { None }
    }

    pub(super) fn project(&self) -> PathBuf {
        match &self.backdrop {
            Backdrop::Sealed(sealed) => sealed.project().to_owned(),
            Backdrop::Fake(_, folder) => folder.path().canonicalize().unwrap(),
        }
    }

    /// A new folder that is no part of a real host's project.
    pub(super) fn folder(&self, name: &str) -> PathBuf {
        let folder =
            self.seal().map_or_else(|| self.project(), |seal| seal.home().into()).join(name);
        std::fs::create_dir(&folder).unwrap();
        folder
    }

    pub(super) fn builder(&self) -> SessionBuilder {
        Session::builder(Arc::clone(&self.host), Arc::clone(&self.store))
    }

    pub(super) async fn open_from(&self, builder: SessionBuilder) -> Result<Session, Error> {
        let session = builder.open().await?;
        self.sessions.borrow_mut().push(session.clone());
        Ok(session)
    }

    pub(super) async fn open_with(&self, settings: Settings) -> Result<Session, Error> {
        self.open_from(self.builder().cwd(self.project()).settings(settings)).await
    }

    pub(super) async fn open(&self) -> Session {
        self.open_with(Settings::new()).await.unwrap()
    }

    /// The value of a call that needs a feature; or none, once the call is seen to be refused by name.
    #[track_caller]
    pub(super) fn given<T: Debug>(&self, feature: Feature, result: Result<T, Error>) -> Option<T> {
        if self.host.supports(feature) {
            return Some(result.unwrap());
        }
        let refusal = result.expect_err("a feature that the host lacks is refused");
        assert_eq!(refusal.code(), Code::Unsupported, "{refusal}");
        assert!(refusal.message().contains(&feature.to_string()), "{refusal}");
        None
    }

    pub(super) fn release(&self, name: &str) {
        match &self.backdrop {
            Backdrop::Sealed(sealed) => sealed.model().release(name),
            Backdrop::Fake(host, _) => host.release(name),
        }
    }

    pub(super) fn times_prompted(&self, text: &str) -> usize {
        match &self.backdrop {
            Backdrop::Sealed(sealed) => sealed.model().times_prompted(text),
            Backdrop::Fake(host, _) => host.times_prompted(text),
        }
    }

    /// As JSON, all that the model was given with a session's latest prompt.
    pub(super) async fn model_input(&self, session: &Session, text: &str) -> String {
        match &self.backdrop {
            Backdrop::Sealed(sealed) => {
                let request = sealed.model().wait_for_prompt(text).await;
                let mut input = request.json().unwrap();
                input["model"] = request.model().into();
                input.to_string()
            }
            Backdrop::Fake(host, _) => {
                let (mut settings, mut images) = (None, Vec::new());
                for call in host.calls() {
                    match call {
                        Call::Start(launch) => settings = Some(launch.settings),
                        Call::Send(_, prompt) => images = prompt.images().to_vec(),
                        _ => {}
                    }
                }
                let mut input = json!(settings);
                input["images"] = images.iter().map(|path| media_type(path)).collect();
                input["prompts"] = host.transcript(&native_id(session).await).into();
                input.to_string()
            }
        }
    }

    #[track_caller]
    pub(super) fn assert_written(&self, file: &Path, written: bool) {
        if self.seal().is_some() {
            assert_eq!(file.exists(), written, "whether {} is there", file.display());
        }
    }

    #[track_caller]
    pub(super) fn assert_nothing_runs(&self) {
        match &self.backdrop {
            Backdrop::Sealed(sealed) if cfg!(target_os = "linux") => {
                assert_eq!(sealed.processes(), [])
            }
            Backdrop::Sealed(_) => crate::skip("only Linux lists the processes that are left"),
            Backdrop::Fake(host, _) => assert_eq!(host.running(), 0),
        }
    }

    /// Every rule ends with a proven stop.
    pub(super) async fn clear(&self) {
        for session in self.sessions.take().iter().rev() {
            assert!(session.close().await.unwrap().stopped());
        }
        self.assert_nothing_runs();
    }
}

fn media_type(image: &Path) -> String {
    format!("image/{}", image.extension().unwrap_or_default().display())
}

pub(super) async fn native_id(session: &Session) -> String {
    session.status().await.unwrap().native_id.expect("an open session has a conversation")
}

/// A turn's events and outcome. A review on the way breaks the rule.
pub(super) async fn follow(mut turn: Turn) -> (Vec<Event>, Outcome) {
    let mut events = Vec::new();
    while let Some(event) = turn.next().await {
        assert!(!matches!(event, Event::ReviewRequested(_)), "unexpected: {event:#?}");
        events.push(event);
    }
    (events, turn.outcome().await.unwrap())
}

pub(super) async fn outcome(session: &Session, prompt: impl Into<Prompt>) -> Outcome {
    follow(session.send(prompt).await.unwrap()).await.1
}

/// Runs a turn that has to say `word`.
pub(super) async fn say(session: &Session, word: &str) {
    let outcome = outcome(session, format!("@@say {word}")).await;
    assert!(outcome.is_completed() && outcome.text() == word, "{outcome:#?}");
}

/// Starts a turn, and returns once its model is held in the middle of the answer.
pub(super) async fn hold(session: &Session, gate: &str) -> Turn {
    let mut turn = session.send(format!("@@hold {gate}")).await.unwrap();
    while !matches!(turn.next().await.expect("the turn is held"), Event::TextDelta { .. }) {}
    turn
}
