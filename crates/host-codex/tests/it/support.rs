//! Driving the adapter without a session.

use std::{fs, io::Write, path::PathBuf, sync::Arc};

use collab_core::{Error, TurnId};
use collab_testkit::{HANG_GUARD, Sealed};
use harness_session::{
    Decision, Outcome, Prompt, Settings, Subject,
    host::{Activity, Connection, Host, HostEvent, Launch, Opened, Recorded, Start},
};
use host_codex::{
    ApprovalPolicy, Codex, Sandbox,
    app_server::{
        Client, Options,
        protocol::{StartThread, StartTurn, TurnStatus},
    },
};
use proc_group::Grace;
use tokio::{sync::mpsc, time::timeout};

pub(crate) fn codex(sealed: &Sealed) -> Codex {
    Codex::new().binary(sealed.binary("codex")).env_clear().envs(sealed.env())
}

pub(crate) fn unconfined(sealed: &Sealed) -> Codex {
    codex(sealed).sandbox(Sandbox::DangerFullAccess).approval_policy(ApprovalPolicy::Never)
}

pub(crate) fn config_path(sealed: &Sealed) -> PathBuf {
    sealed.home().join(".codex/config.toml")
}

/// Adds top-level keys and features to the user's configuration.
pub(crate) fn configure(sealed: &Sealed, top: &str, features: &str) {
    let config = fs::read_to_string(config_path(sealed)).unwrap();
    let config = config.replace("[features]\n", &format!("[features]\n{features}\n"));
    write!(fs::File::create(config_path(sealed)).unwrap(), "{top}\n{config}").unwrap();
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(HANG_GUARD, work).await.expect("it hangs")
}

/// A connection, with every event that was read from it.
pub(crate) struct Link {
    pub(crate) connection: Arc<dyn Connection>,
    events: mpsc::Receiver<HostEvent>,
    pub(crate) seen: Vec<HostEvent>,
    pub(crate) opened: Option<Opened>,
}

impl Link {
    pub(crate) async fn start(
        codex: &Codex,
        cwd: PathBuf,
        start: Start,
        settings: Settings,
    ) -> Self {
        let launch = Launch::new(cwd, start, settings.for_host().clone());
        let (connection, events) = codex.start(launch).await.unwrap().into_parts();
        Self { connection, events, seen: Vec::new(), opened: None }
    }

    pub(crate) async fn open(
        codex: &Codex,
        sealed: &Sealed,
        start: Start,
        settings: Settings,
    ) -> Result<Self, Error> {
        let mut link = Self::start(codex, sealed.project().into(), start, settings).await;
        match link.connection.open().await {
            Ok(opened) => link.opened = Some(opened),
            Err(error) => {
                link.kill().await;
                return Err(error);
            }
        }
        Ok(link)
    }

    pub(crate) async fn new(codex: &Codex, sealed: &Sealed) -> Self {
        Self::open(codex, sealed, Start::New, Settings::new()).await.unwrap()
    }

    pub(crate) async fn resume(codex: &Codex, sealed: &Sealed, id: &str) -> Result<Self, Error> {
        Self::open(codex, sealed, Start::Resume(id.into()), Settings::new()).await
    }

    pub(crate) fn id(&self) -> String {
        self.opened.as_ref().unwrap().native_id.clone()
    }

    pub(crate) async fn send(&self, text: &str) -> TurnId {
        let turn = TurnId::random();
        self.connection.send(turn, &Prompt::new(text)).await.unwrap();
        turn
    }

    pub(crate) async fn until<T>(&mut self, mut pick: impl FnMut(&HostEvent) -> Option<T>) -> T {
        loop {
            let event = timeout(HANG_GUARD, self.events.recv()).await.ok().flatten();
            let event = event.unwrap_or_else(|| {
                panic!("no such event among {:.9000}", format!("{:#?}", self.seen))
            });
            let picked = pick(&event);
            self.seen.push(event);
            if let Some(picked) = picked {
                return picked;
            }
        }
    }

    pub(crate) async fn text(&mut self) -> String {
        self.until(|event| match event {
            HostEvent::Activity(_, Activity::Text(text)) => Some(text.clone()),
            _ => None,
        })
        .await
    }

    pub(crate) async fn review(&mut self) -> (String, Subject) {
        self.until(|event| match event {
            HostEvent::Review { request, subject, .. } => {
                Some((request.clone(), (**subject).clone()))
            }
            HostEvent::TurnEnded(_, outcome) => panic!("no review came before {outcome:?}"),
            _ => None,
        })
        .await
    }

    pub(crate) async fn decide(&mut self, decision: Decision) -> Subject {
        let (request, subject) = self.review().await;
        assert!(subject.choices.contains(&decision.choice()), "{subject:?}");
        self.connection.answer(&request, &decision).await.unwrap();
        subject
    }

    pub(crate) async fn outcome(&mut self, turn: TurnId) -> Outcome {
        self.until(|event| match event {
            HostEvent::TurnEnded(id, outcome) if *id == turn => Some((**outcome).clone()),
            _ => None,
        })
        .await
    }

    pub(crate) async fn exit(&mut self) -> String {
        self.until(|event| match event {
            HostEvent::Exited(words) => Some(words.clone()),
            _ => None,
        })
        .await
    }

    pub(crate) async fn run(&mut self, text: &str) -> Outcome {
        let turn = self.send(text).await;
        self.outcome(turn).await
    }

    pub(crate) async fn recorded(&self, turn: TurnId) -> Recorded {
        self.connection.history(&[turn]).await.unwrap().remove(0)
    }

    pub(crate) fn activities(&self) -> impl Iterator<Item = &Activity> {
        self.seen.iter().filter_map(|event| match event {
            HostEvent::Activity(_, activity) => Some(activity),
            _ => None,
        })
    }

    /// Stops it gently, and gives its thread's id.
    pub(crate) async fn close(self) -> String {
        assert!(self.connection.stop(Grace::default().stdin(HANG_GUARD)).await.stopped());
        self.id()
    }

    pub(crate) async fn kill(&self) {
        // The connection would close the host's input first, at which it may tidy up and leave.
        assert!(
            self.connection.tree().identity().unwrap().stop(Grace::none()).await.report().stopped()
        );
        assert!(self.connection.stop(Grace::none()).await.stopped());
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.connection.tree().identity().unwrap().discard_receipt();
    }
}

/// A client whose events are dropped, and a thread on it that may do anything unasked.
pub(crate) async fn client_with_thread(sealed: &Sealed) -> (Client, String) {
    let client = client(sealed).await;
    let thread = client.request(free_thread()).await.unwrap().thread.id;
    (client, thread)
}

pub(crate) async fn client(sealed: &Sealed) -> Client {
    Client::connect(&codex(sealed), Options::new().cwd(sealed.project())).await.unwrap().0
}

pub(crate) fn free_thread() -> StartThread {
    let mut start = StartThread::default();
    start.settings.sandbox = Some(Sandbox::DangerFullAccess);
    start.settings.approval_policy = Some(ApprovalPolicy::Never);
    start
}

pub(crate) async fn run_turn(client: &Client, thread: &str, text: &str) -> String {
    let turn = client.request(StartTurn::text(thread, text)).await.unwrap().turn.id;
    assert_eq!(client.turn_ended(thread, &turn).await.unwrap(), TurnStatus::Completed);
    turn
}

/// The whole of the latest request to the model.
pub(crate) fn last_request(sealed: &Sealed) -> String {
    sealed.model().requests().last().unwrap().body().unwrap().to_owned()
}

/// Leaves the index that Codex reads history from behind the rollouts, as a kill can.
pub(crate) fn drop_index(sealed: &Sealed) {
    let files = fs::read_dir(sealed.home().join(".codex")).unwrap().map(Result::unwrap);
    let index =
        files.filter(|file| file.file_name().to_string_lossy().starts_with("thread_history"));
    assert!(index.map(|file| fs::remove_file(file.path()).unwrap()).count() > 0);
}
