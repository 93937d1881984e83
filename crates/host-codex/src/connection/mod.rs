//! One app-server with one thread, as a session's connection.

mod failure;
mod recorded;
mod reviews;
mod tools;
mod translator;
mod turn;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
};

use async_trait::async_trait;
use collab_core::{Code, Error, TurnId};
use harness_session::{
    Decision, Prompt,
    host::{Connection, HostEvent, Launch, Opened, Recorded, Started, TreeRecord},
};
use proc_group::{Grace, StopReport};
use serde_json::Value;
use tokio::sync::{Notify, mpsc};

use self::translator::{MUTED, Translator};
use crate::{
    Codex,
    app_server::{
        Client, Events,
        protocol::{Input, StartTurn, SteerTurn, Thread},
    },
    files, lock,
    opening::{Opening, input},
    schema,
};

const QUEUED_EVENTS: usize = 256;

struct CodexConnection {
    client: Client,
    opening: Opening,
    schema: Option<Value>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    cwd: PathBuf,
    translator: Mutex<Translator>,
    thread: OnceLock<Thread>,
    /// A call, rather than the server, gave the translator something to say.
    stirred: Notify,
}

pub(crate) async fn start(codex: &Codex, launch: Launch) -> Result<Started, Error> {
    let opening = Opening::new(codex, &launch).await?;
    let (client, events) = Client::spawn(codex, opening.options().mute(MUTED)).await?;
    let shared = Arc::new(Shared { cwd: launch.cwd, ..Shared::default() });
    let (sender, receiver) = mpsc::channel(QUEUED_EVENTS);
    tokio::spawn(pump(events, shared.clone(), sender));
    let (schema, secrets) = (launch.settings.output_schema, opening.secrets());
    let connection = CodexConnection { client, opening, schema, shared };
    Ok(Started::new(Arc::new(connection), receiver).hiding(secrets))
}

impl Shared {
    /// Adds what takes a look at files: real paths, and whether a command would leave the sandbox,
    /// which a request for approval does not say.
    async fn complete_review(&self, event: &mut HostEvent) {
        let HostEvent::Review { request, subject, .. } = event else { return };
        subject.resolve_paths(&self.cwd).await;
        if subject.unsandboxed
            && lock(&self.translator).reviews.may_stay_inside(request)
            && let Some(rollout) = self.thread.get().and_then(|thread| thread.path.clone())
            && let Some(call) = subject.call.clone()
        {
            subject.unsandboxed = !files::stays_in_sandbox(rollout, call).await;
        }
    }
}

async fn pump(mut events: Events, shared: Arc<Shared>, session: mpsc::Sender<HostEvent>) {
    let (mut heard, mut ready) = (Vec::new(), Vec::new());
    loop {
        tokio::select! {
            biased;
            count = events.next_batch(&mut heard) => if count == 0 { return },
            () = shared.stirred.notified() => {}
        }
        lock(&shared.translator).advance(heard.drain(..), &mut ready);
        for mut event in ready.drain(..) {
            shared.complete_review(&mut event).await;
            let last = matches!(event, HostEvent::Exited(_));
            if session.send(event).await.is_err() || last {
                return;
            }
        }
    }
}

impl CodexConnection {
    fn thread(&self) -> Result<&Thread, Error> {
        self.shared.thread.get().ok_or_else(|| Error::new(Code::NotRunning, "no thread is open"))
    }

    fn tell<T>(&self, news: impl FnOnce(&mut Translator) -> T) -> T {
        let result = news(&mut lock(&self.shared.translator));
        self.shared.stirred.notify_one();
        result
    }
}

#[async_trait]
impl Connection for CodexConnection {
    fn tree(&self) -> TreeRecord {
        self.client.tree().identity().into()
    }

    async fn open(&self) -> Result<Opened, Error> {
        self.client.handshake().await?;
        let (opened, confinement) = self.opening.open(&self.client).await?;
        let (reported, model) = (opened.permissions().into(), opened.model);
        let thread = self.shared.thread.get_or_init(|| opened.thread);
        self.tell(|translator| {
            translator.reviews.permissions = confinement.permissions;
            translator.opened(&thread.id);
        });
        let mut opened = Opened::new(&thread.id, self.client.version(), reported);
        (opened.notices, opened.follows_approvals) =
            (confinement.notices, self.opening.follows_approvals());
        opened.model = Some(model);
        Ok(opened)
    }

    async fn send(&self, turn: TurnId, prompt: &Prompt) -> Result<(), Error> {
        let mut request = StartTurn::new(&self.thread()?.id, input(prompt).await?);
        request.client_user_message_id = Some(turn.to_string());
        schema::ask_for(self.schema.as_ref(), &mut request);
        self.tell(|translator| translator.sending(turn))?;
        let reply = self.client.request(request).await;
        let native = reply.as_ref().ok().map(|started| started.turn.id.as_str());
        self.tell(|translator| translator.sent(turn, native));
        Ok(reply.map(drop)?)
    }

    async fn steer(&self, turn: TurnId, steer: TurnId, prompt: &Prompt) -> Result<(), Error> {
        let (thread, input) = (&self.thread()?.id, input(prompt).await?);
        let native = self.tell(|translator| translator.steering(turn, steer))?;
        let mut request = SteerTurn::new(thread, native, input);
        request.client_user_message_id = Some(steer.to_string());
        match self.client.request(request).await {
            // If the turn ended meanwhile, the steer's fate is already told.
            Err(error) if self.tell(|translator| translator.forget_steer(steer)) => {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    async fn interrupt(&self, turn: TurnId) -> Result<(), Error> {
        let Some(native) = self.tell(|translator| translator.running(turn)) else { return Ok(()) };
        Ok(self.client.interrupt(&self.thread()?.id, &native).await?)
    }

    async fn answer(&self, request: &str, decision: &Decision) -> Result<(), Error> {
        let stale = || Error::new(Code::StaleReview, "codex no longer waits for this decision");
        let review = self.tell(|translator| translator.reviews.take(request)).ok_or_else(stale)?;
        let Some(request) = review.request else {
            if *decision == Decision::Cancel {
                return self.interrupt(review.turn).await;
            }
            let native =
                self.tell(|translator| translator.running(review.turn)).ok_or_else(stale)?;
            let steer = SteerTurn::new(
                &self.thread()?.id,
                native,
                vec![Input::text(reviews::as_steer(decision))],
            );
            return match self.client.request(steer).await {
                Err(error) if error.code() == Code::NotRunning => Err(stale()),
                sent => Ok(sent.map(drop)?),
            };
        };
        let reply = reviews::reply(request.ask(), decision);
        if *decision == Decision::Cancel && !review.cancels_its_turn {
            // First, or the model would go on with the reply. The interrupt may withdraw the request.
            self.interrupt(review.turn).await?;
            let _ = request.respond(reply).await;
            return Ok(());
        }
        Ok(request.respond(reply).await?)
    }

    async fn history(&self, ids: &[TurnId]) -> Result<Vec<Recorded>, Error> {
        recorded::look_up(&self.client, self.thread()?, ids).await
    }

    async fn stop(&self, grace: Grace) -> StopReport {
        self.client.stop(grace).await.into_report()
    }
}
