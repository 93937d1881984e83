//! The operations on sessions, and on the store as a whole.

use std::path::PathBuf;

use collab_api::{Listing, NewSession, NewTurn, Reply, ReviewAnswer, Stopped, Waiting};
use collab_core::{Code, Error};
use collab_plan::TurnOptions;
use harness_session::{Entry, Event, Status, Turn};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    call::{Call, Nothing, Paging},
    gate::Access,
    refusal::Refusal,
    routes::{Line, Routes},
    stream::{Events, LAST_EVENT_ID, Start},
};

const KEY: (&str, &str) = (
    "Idempotency-Key",
    "With the same key and prompt again, the call gives the first turn and runs nothing.",
);

/// A page of a journal ends once it holds this much.
const LOG_BYTES: usize = 4 * 1024 * 1024;

pub(crate) fn add(routes: &mut Routes) {
    routes.get("/server", "describe_server", "What this server offers to this token", about);
    routes.get("/inbox", "list_inbox", "All that waits for a person, oldest first", inbox);
    routes.get("/sessions", "list_sessions", "List sessions, newest first", list);
    routes
        .post(
            "/sessions",
            "start_session",
            "Start a session, and return once its prompt is journaled",
            start,
        )
        .header(KEY.0, KEY.1);
    routes.get("/sessions/{session}", "get_session", "What a session is doing", status);
    routes.get(
        "/sessions/{session}/log",
        "read_session_log",
        "A session's events, oldest first",
        log,
    );
    routes
        .get(
            "/sessions/{session}/events",
            "follow_session",
            "A session's events as they come",
            events,
        )
        .header(LAST_EVENT_ID.0, LAST_EVENT_ID.1);
    routes
        .post("/sessions/{session}/prompts", "send_prompt", "Start a session's next turn", send)
        .header(KEY.0, KEY.1);
    routes.post(
        "/sessions/{session}/reviews/{review}",
        "answer_review",
        "Decide on an approval or a question",
        answer,
    );
    routes.post(
        "/sessions/{session}/steer",
        "steer_session",
        "Add text to the running turn",
        steer,
    );
    routes.post(
        "/sessions/{session}/interrupt",
        "interrupt_session",
        "End the running turn",
        interrupt,
    );
    routes.post(
        "/sessions/{session}/stop",
        "stop_session",
        "End the running turn and all its processes, with proof",
        stop,
    );
    routes.post(
        "/sessions/{session}/recover",
        "recover_session",
        "Settle a turn that a crash left open",
        recover,
    );
}

#[derive(Serialize, JsonSchema)]
struct About {
    /// The hosts that a session can have.
    hosts: Vec<String>,
    /// The host of a session that names none.
    default_host: Option<String>,
    /// The folder at which relative paths start.
    cwd: String,
    /// Whether the token can only read.
    read_only: bool,
}

/// A prompt. Its other fields are the options of a turn, spelt as in a plan.
#[derive(Deserialize, JsonSchema)]
struct TurnBody {
    /// What the agent should do.
    prompt: String,
    #[serde(flatten)]
    #[schemars(with = "TurnOptions")]
    options: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
struct SessionBody {
    /// The agent. The default is that of the user's configuration.
    host: Option<String>,
    /// A name that can stand for the session's id.
    name: Option<String>,
    /// The directory to work in. The default is the server's.
    cwd: Option<PathBuf>,
    /// The host's own id of a conversation to go on with.
    resume: Option<String>,
    #[serde(flatten)]
    turn: TurnBody,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SteerBody {
    /// What to tell the agent.
    text: String,
}

impl TurnBody {
    fn with_key(self, call: &Call) -> Result<NewTurn, Refusal> {
        let options = TurnOptions::deserialize(self.options)
            .map_err(|error| Error::caused(Code::InvalidArgument, "cannot use an option", error))?;
        Ok(NewTurn { prompt: self.prompt, key: call.header(KEY.0)?.map(str::to_owned), options })
    }
}

async fn about(call: Call, _: Nothing) -> Result<About, Refusal> {
    // A bad configuration is reported by the calls that need it.
    let config = call.api.config().await.unwrap_or_default();
    Ok(About {
        hosts: config.hosts(call.api.plans().hosts()).names().map(str::to_owned).collect(),
        default_host: config.host().map(str::to_owned),
        cwd: std::env::current_dir().unwrap_or_default().display().to_string(),
        read_only: call.access == Access::Read,
    })
}

async fn inbox(call: Call, paging: Paging) -> Result<Listing<Line<Waiting>>, Refusal> {
    let (limit, inbox) = (paging.limit()?, call.api.inbox().await?);
    let (from, length) = (paging.next.unwrap_or(0), inbox.waiting.len() as u64);
    let items = inbox.waiting.into_iter().skip(from as usize).take(limit);
    let next = Some(from + limit as u64).filter(|next| *next < length);
    Ok(Listing::new(items.map(|it| Line::new("waiting", it)).collect(), next, inbox.problems))
}

async fn list(call: Call, paging: Paging) -> Result<Listing<Line<Status>>, Refusal> {
    Ok(call.api.sessions(paging.next, paging.limit()?).await?.map(|it| Line::new("status", it)))
}

async fn status(call: Call, _: Nothing) -> Result<Line<Status>, Refusal> {
    Ok(Line::new("status", call.api.catalog().status(call.session().await?).await?))
}

async fn log(call: Call, paging: Paging) -> Result<Listing<Entry>, Refusal> {
    let (limit, mut items, mut bytes) = (paging.limit()?, Vec::<Entry>::new(), 0);
    let mut events = call.api.catalog().events(call.session().await?, paging.next.unwrap_or(0));
    while let Some(entry) = events.next().await? {
        if items.len() == limit || bytes > LOG_BYTES {
            return Ok(Listing::new(items, Some(entry.seq - 1), Vec::new()));
        }
        bytes += entry.event.text_len();
        items.push(entry);
    }
    Ok(Listing::new(items, None, Vec::new()))
}

async fn events(call: Call, start: Start) -> Result<Events<Entry>, Refusal> {
    let (after, session) = (start.position(&call)?, call.session().await?);
    Events::new(&call, call.api.catalog().events(session, after), |mut events| async move {
        events.wait().await.map(|entry| (entry.seq, entry, events))
    })
}

async fn start(call: Call, body: SessionBody) -> Result<Entry, Refusal> {
    let SessionBody { host, name, cwd, resume, turn } = body;
    let new = NewSession { host, name, cwd, resume, turn: turn.with_key(&call)? };
    let checked = new.checked(&call.api.config().await?, call.api.plans().hosts()).await?;
    first(call.api.start(checked).await?.start().await?, |_| true).await
}

async fn send(call: Call, body: TurnBody) -> Result<Entry, Refusal> {
    let prepared = call.api.send(call.session().await?, body.with_key(&call)?).await?;
    first(prepared.start().await?, |_| true).await
}

async fn answer(call: Call, answer: ReviewAnswer) -> Result<Reply, Refusal> {
    Ok(call.api.answer(call.session().await?, call.part("review"), answer).await?)
}

async fn steer(call: Call, body: SteerBody) -> Result<Entry, Refusal> {
    let session = call.api.session(call.session().await?).await?;
    let steer = session.steer(body.text).await?;
    Ok(session.events(steer.seq() - 1).wait().await?)
}

async fn interrupt(call: Call, _: Nothing) -> Result<Entry, Refusal> {
    let turn = call.api.interrupt(call.session().await?).await?;
    first(turn, |event| matches!(event, Event::TurnEnded { .. })).await
}

async fn stop(call: Call, _: Nothing) -> Result<Line<Stopped>, Refusal> {
    Ok(Line::new("stopped", call.api.stop(call.session().await?).await?))
}

async fn recover(call: Call, nothing: Nothing) -> Result<Line<Status>, Refusal> {
    call.api.session(call.session().await?).await?.recover().await?;
    status(call, nothing).await
}

async fn first(mut turn: Turn, is_wanted: fn(&Event) -> bool) -> Result<Entry, Refusal> {
    while let Some(entry) = turn.next_entry().await {
        if is_wanted(&entry.event) {
            return Ok(entry);
        }
    }
    turn.outcome().await?;
    Err(Error::new(Code::NoTurn, "the turn has no more events").into())
}
