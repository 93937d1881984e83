//! Drives one connection without a session, so that a test sees every event.

use std::{fs, sync::Arc};

use collab_core::{Error, TurnId};
use collab_testkit::{HANG_GUARD, Sealed};
use harness_session::{
    Decision, Outcome, Prompt, Settings, Subject,
    host::{Activity, Connection, Host, HostEvent, Launch, Opened, Recorded, Start},
};
use host_claude::Claude;
use proc_group::Grace;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

pub(crate) fn claude(sealed: &Sealed) -> Claude {
    Claude::new().env_clear().envs(sealed.env())
}

pub(crate) struct Driver {
    pub(crate) connection: Arc<dyn Connection>,
    events: mpsc::Receiver<HostEvent>,
    /// Every event so far.
    pub(crate) seen: Vec<HostEvent>,
    opened: Option<Opened>,
}

impl Driver {
    pub(crate) async fn new(sealed: &Sealed) -> Self {
        Self::with(sealed, Start::New, Settings::new()).await
    }

    pub(crate) async fn resume(sealed: &Sealed, id: &str) -> Self {
        Self::with(sealed, Start::Resume(id.into()), Settings::new()).await
    }

    pub(crate) async fn with(sealed: &Sealed, start: Start, settings: Settings) -> Self {
        Self::open(&claude(sealed), sealed, start, settings).await.unwrap()
    }

    pub(crate) async fn open(
        host: &Claude,
        sealed: &Sealed,
        start: Start,
        settings: Settings,
    ) -> Result<Self, Error> {
        let launch = Launch::new(sealed.project().into(), start, settings.for_host().clone());
        let mut driver = Self::start(host, launch).await?;
        driver.opened = Some(driver.connection.open().await?);
        Ok(driver)
    }

    pub(crate) async fn start(host: &Claude, launch: Launch) -> Result<Self, Error> {
        let (connection, events) = host.start(launch).await?.into_parts();
        Ok(Self { connection, events, seen: Vec::new(), opened: None })
    }

    pub(crate) fn opened(&self) -> &Opened {
        self.opened.as_ref().unwrap()
    }

    pub(crate) fn id(&self) -> String {
        self.opened().native_id.clone()
    }

    pub(crate) async fn send(&self, prompt: impl Into<Prompt>) -> TurnId {
        let turn = TurnId::random();
        self.connection.send(turn, &prompt.into()).await.unwrap();
        turn
    }

    pub(crate) async fn steer(&self, turn: TurnId, text: &str) -> TurnId {
        let steer = TurnId::random();
        self.connection.steer(turn, steer, &text.into()).await.unwrap();
        steer
    }

    /// What `pick` makes of the next event that it wants.
    pub(crate) async fn until<T>(&mut self, mut pick: impl FnMut(&HostEvent) -> Option<T>) -> T {
        loop {
            let Ok(Some(event)) = timeout(HANG_GUARD, self.events.recv()).await else {
                panic!("the awaited event did not come after {:#?}", self.seen);
            };
            let picked = pick(&event);
            self.seen.push(event);
            if let Some(picked) = picked {
                return picked;
            }
        }
    }

    pub(crate) async fn until_activity(&mut self, wanted: impl Fn(&Activity) -> bool) {
        self.until(|event| {
            matches!(event, HostEvent::Activity(_, activity) if wanted(activity)).then_some(())
        })
        .await;
    }

    /// The turn's outcome. A review on the way fails the test.
    pub(crate) async fn end(&mut self, turn: TurnId) -> Outcome {
        self.until(|event| match event {
            HostEvent::TurnEnded(ended, outcome) if *ended == turn => Some((**outcome).clone()),
            HostEvent::Review { subject, .. } => panic!("an unexpected review: {subject:#?}"),
            _ => None,
        })
        .await
    }

    pub(crate) async fn run(&mut self, prompt: impl Into<Prompt>) -> Outcome {
        let turn = self.send(prompt).await;
        self.end(turn).await
    }

    pub(crate) async fn review(&mut self) -> (String, Subject) {
        self.until(|event| match event {
            HostEvent::Review { request, subject, .. } => {
                Some((request.clone(), (**subject).clone()))
            }
            HostEvent::TurnEnded(_, outcome) => panic!("no review came before {outcome:#?}"),
            _ => None,
        })
        .await
    }

    /// Runs a prompt that asks once.
    pub(crate) async fn run_deciding(
        &mut self,
        prompt: &str,
        decision: Decision,
    ) -> (Subject, Outcome) {
        let turn = self.send(prompt).await;
        let (request, subject) = self.review().await;
        assert!(subject.choices.contains(&decision.choice()), "{subject:#?}");
        self.connection.answer(&request, &decision).await.unwrap();
        (subject, self.end(turn).await)
    }

    pub(crate) fn activities(&self) -> impl Iterator<Item = &Activity> {
        self.seen.iter().filter_map(|event| match event {
            HostEvent::Activity(_, activity) => Some(activity),
            _ => None,
        })
    }

    pub(crate) fn diagnostics(&self) -> Vec<&str> {
        let lines = self.seen.iter().filter_map(|event| match event {
            HostEvent::Diagnostic(line) => Some(line.as_str()),
            _ => None,
        });
        lines.collect()
    }

    pub(crate) async fn recorded(&self, turn: TurnId) -> Recorded {
        self.connection.history(&[turn]).await.unwrap().remove(0)
    }

    /// The outcome in the transcript, whose last rows may trail the result.
    pub(crate) async fn ended(&self, turn: TurnId) -> Outcome {
        let reading = async {
            loop {
                if let Recorded::Ended(outcome) = self.recorded(turn).await {
                    return *outcome;
                }
                sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        timeout(HANG_GUARD, reading).await.expect("the transcript shows no end")
    }

    /// Starts a turn that stays in the middle of its text until the model releases `gate`.
    pub(crate) async fn hold(&mut self, gate: &str) -> TurnId {
        let turn = self.send(format!("@@hold {gate}")).await;
        self.until_activity(|activity| *activity == Activity::Text("holding ".into())).await;
        turn
    }

    /// Lets the host end by itself, and gives the conversation's id.
    pub(crate) async fn close(self) -> String {
        assert!(self.connection.stop(Grace::default().stdin(HANG_GUARD)).await.stopped());
        self.id()
    }

    /// Kills the host, and gives the conversation's id.
    pub(crate) async fn kill(self) -> String {
        // The connection would close the host's input first, at which it may tidy up and leave.
        assert!(
            self.connection.tree().identity().unwrap().stop(Grace::none()).await.report().stopped()
        );
        assert!(self.connection.stop(Grace::none()).await.stopped());
        self.id()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.connection.tree().identity().unwrap().discard_receipt();
    }
}

/// Whether a sealed process has exactly this command line.
pub(crate) fn runs(sealed: &Sealed, command: &str) -> bool {
    sealed.processes().iter().any(|process| process.command() == command)
}

pub(crate) fn write_settings(sealed: &Sealed, settings: &serde_json::Value) {
    fs::create_dir_all(sealed.home().join(".claude")).unwrap();
    fs::write(sealed.home().join(".claude/settings.json"), settings.to_string()).unwrap();
}

/// The newest request to the model.
pub(crate) fn last_body(sealed: &Sealed) -> String {
    sealed.model().requests().last().unwrap().body().unwrap().to_owned()
}

/// The text of all transcripts.
pub(crate) fn transcripts(sealed: &Sealed) -> String {
    let entries =
        |folder| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let files = entries(sealed.home().join(".claude/projects")).flat_map(entries);
    files.filter_map(|file| fs::read_to_string(file).ok()).collect()
}
