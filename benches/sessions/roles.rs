//! What this program does as a child of itself. All but the worker are [`Piped`] clients.
//!
//! [`Piped`]: crate::client::Piped

use std::{io::stdin, sync::Arc};

use collab_testkit::FakeHost;
use futures_util::future::try_join_all;
use harness_collab::{Claude, Codex, Event, Session, Sqlite, Worker, host::Host, open_store};

use crate::{Result, bare::Bare, block_on};

pub(crate) const FLAG: &str = "--as";

pub(crate) fn play(role: &[&str]) -> Result {
    match *role {
        ["bare", host] => bare(host),
        ["library", host, store, sessions] => block_on(library(host, store, sessions.parse()?)),
        ["worker", store, session] => block_on(async {
            let host: Arc<dyn Host> = Arc::new(fake_host());
            let worker = Worker::new(open_store(store).await?, move |_| Ok(Arc::clone(&host)));
            Ok(worker.serve(session.parse()?).await?)
        }),
        _ => Err(format!("there is no role {role:?}").into()),
    }
}

/// A fake host whose own memory stays flat.
pub(crate) fn fake_host() -> FakeHost {
    FakeHost::new().remembering(16)
}

fn bare(host: &str) -> Result {
    let mut bare = Bare::start(host)?;
    for prompt in stdin().lines() {
        println!("{}", bare.turn(&prompt?)?);
    }
    bare.close()
}

/// Holds sessions in this process, and sends each prompt to all of them at once.
async fn library(host: &str, store: &str, sessions: usize) -> Result {
    let host: Arc<dyn Host> = match host {
        "claude" => Arc::new(Claude::new()),
        "codex" => Arc::new(Codex::new()),
        _ => Arc::new(fake_host()),
    };
    let store = Sqlite::open(store).await?;
    let open = |_| Session::builder(Arc::clone(&host), store.clone()).open();
    let sessions = try_join_all((0..sessions).map(open)).await?;
    // Leases are renewed meanwhile, so the runtime must not block here.
    while let Some(prompt) = tokio::task::spawn_blocking(|| stdin().lines().next()).await? {
        let prompt = prompt?;
        let answers = try_join_all(sessions.iter().map(|session| turn(session, &prompt))).await?;
        println!("{}", answers.into_iter().min().unwrap_or(0));
    }
    let stops = try_join_all(sessions.iter().map(Session::close)).await?;
    if stops.iter().all(|stop| stop.stopped()) { Ok(()) } else { Err("a stop is unproven".into()) }
}

/// Runs a turn, and gives the bytes of text in its deltas.
pub(crate) async fn turn(session: &Session, prompt: &str) -> Result<usize> {
    let (mut turn, mut bytes) = (session.send(prompt).await?, 0);
    while let Some(event) = turn.next().await {
        if let Event::TextDelta { text, .. } = event {
            bytes += text.len();
        }
    }
    let outcome = turn.outcome().await?;
    if outcome.is_completed() { Ok(bytes) } else { Err(format!("{outcome:?}").into()) }
}
