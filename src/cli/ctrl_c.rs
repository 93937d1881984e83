//! Ctrl-C: once interrupts the turn, twice stops its processes, and a third time leaves.
//!
//! This has a task of its own, so that it works while stdout is blocked or closed.

use collab_core::{Code, Error, TurnId};
use harness_session::Session;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};

use tokio_util::task::TaskTracker;

use super::{Exit, console::Console};

pub(super) struct CtrlC {
    /// Dropped once it is known whether there is a turn.
    turn: Option<watch::Sender<Option<TurnId>>>,
    /// The calls that presses have set going.
    calls: TaskTracker,
}

impl CtrlC {
    pub(super) fn listen(session: &Session, console: &Console) -> Result<Self, Error> {
        let signal = signal(SignalKind::interrupt())
            .map_err(|error| Error::new(Code::Io, format!("cannot listen for Ctrl-C: {error}")))?;
        let (sender, turn) = watch::channel(None);
        let calls = TaskTracker::new();
        tokio::spawn(obey(signal, session.clone(), turn, calls.clone(), console.is_json()));
        Ok(Self { turn: Some(sender), calls })
    }

    /// Names the turn to interrupt. A press that came earlier takes effect now.
    pub(super) fn aim_at(&mut self, turn: TurnId) {
        if let Some(sender) = self.turn.take() {
            sender.send_replace(Some(turn));
        }
    }

    /// Waits until what was pressed for has been done.
    pub(super) async fn settled(&mut self) {
        self.turn = None;
        // The press that also ended our reader may not have been heard yet.
        tokio::task::yield_now().await;
        self.calls.close();
        self.calls.wait().await;
    }
}

/// How either call fares shows in the journal, which the command follows anyway.
async fn obey(
    mut signal: Signal,
    session: Session,
    mut turn: watch::Receiver<Option<TurnId>>,
    calls: TaskTracker,
    json: bool,
) {
    let note = |words| tokio::spawn(async move { Console::new(json).note(words).await });

    signal.recv().await;
    let interrupted = session.clone();
    calls.spawn(async move {
        let aimed_at = turn.wait_for(Option::is_some).await.ok().and_then(|turn| *turn);
        if let Some(turn) = aimed_at {
            let _ = interrupted.interrupt(turn).await;
        }
    });
    note("\ninterrupting; Ctrl-C again stops all its processes");

    signal.recv().await;
    calls.spawn(async move {
        let _ = session.stop().await;
    });
    note("\nstopping; Ctrl-C again leaves without the proof");

    signal.recv().await;
    std::process::exit(Exit::Abandoned as i32);
}
