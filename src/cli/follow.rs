//! Watching a turn to its end: its output, its reviews, and Ctrl-C.

use collab_core::{Code, Error, TurnId};
use harness_session::{Ending, Entry, Event, Outcome, Session, Turn};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};

use super::{Context, Exit, ask::Asker, console::Console, describe, text::brief};

/// Counts presses, and remembers one that came before there was a turn to interrupt.
pub(super) struct CtrlC {
    signal: Signal,
    heard: u32,
    acted_on: u32,
}

impl CtrlC {
    pub(super) fn listen() -> Result<Self, Error> {
        let signal = signal(SignalKind::interrupt())
            .map_err(|error| Error::new(Code::Io, format!("cannot listen for Ctrl-C: {error}")))?;
        Ok(Self { signal, heard: 0, acted_on: 0 })
    }

    async fn hear(&mut self, presses: u32) {
        while self.heard < presses {
            self.signal.recv().await;
            self.heard += 1;
        }
    }

    pub(super) async fn twice(&mut self) {
        self.hear(2).await;
    }

    /// The number of the next press. Cancel-safe.
    async fn next(&mut self) -> u32 {
        self.hear(self.acted_on + 1).await;
        self.acted_on += 1;
        self.acted_on
    }
}

struct Watch<'a> {
    console: &'a mut Console,
    session: Session,
    turn: TurnId,
    asker: Asker,
    /// The text of the message that a terminal is being shown, or was shown last.
    shown: String,
    message_done: bool,
    /// Interrupts and stops that Ctrl-C has set going.
    calls: JoinSet<()>,
}

/// Prints a turn, waits for the stop that follows it, and prints its end last.
pub(super) async fn to_the_end(
    context: &mut Context,
    mut turn: Turn,
    mut ctrl_c: CtrlC,
) -> Result<Exit, Error> {
    let session = turn.session().clone();
    context.console.note(&format!("session {}", session.id())).await?;
    let mut watch = Watch {
        asker: Asker::new(session.clone()),
        console: &mut context.console,
        session: session.clone(),
        turn: turn.id(),
        shown: String::new(),
        message_done: false,
        calls: JoinSet::new(),
    };
    let end = loop {
        tokio::select! {
            entry = turn.next_entry() => match entry {
                Some(end @ Entry { event: Event::TurnEnded { .. }, .. }) => break end,
                Some(entry) => watch.show(entry).await?,
                None => return turn.outcome().await.map(|outcome| outcome.ending.into()),
            },
            typed = watch.asker.typed() => watch.asker.reply(watch.console, typed).await?,
            press = ctrl_c.next() => if !watch.on_ctrl_c(press).await? {
                return Ok(Exit::Abandoned);
            },
        }
    };
    drop(turn);
    let stop = loop {
        let wound_down = async {
            while watch.calls.join_next().await.is_some() {}
            session.wound_down().await
        };
        tokio::select! {
            stop = wound_down => break stop,
            press = ctrl_c.next() => if !watch.on_ctrl_c(press).await? {
                break Ok(None);
            },
        }
    };
    let shown = std::mem::take(&mut watch.shown);
    if let Some(killed) =
        stop.as_ref().ok().and_then(Option::as_ref).filter(|report| !report.killed().is_empty())
    {
        context.console.note(&describe::stop(killed)).await?;
    }
    let ending = print_end(&mut context.console, &end, &shown).await?;
    stop.map(|_| ending.map_or(Exit::Unproven, Exit::from))
}

/// Prints a `turn_ended` entry, less the text that a terminal has been shown already.
pub(super) async fn print_end(
    console: &mut Console,
    end: &Entry,
    shown: &str,
) -> Result<Option<Ending>, Error> {
    let Event::TurnEnded { outcome, .. } = &end.event else { return Ok(None) };
    if console.is_json() {
        console.json(end).await?;
    } else {
        let Outcome { text, output, .. } = &**outcome;
        match output {
            Some(output) if !console.is_live() || shown.is_empty() => {
                console.say(&output.to_string()).await?
            }
            _ if text != shown => console.say(text).await?,
            _ => console.end_line().await?,
        }
        console.note(&describe::outcome(outcome)).await?;
    }
    Ok(Some(outcome.ending))
}

impl Watch<'_> {
    async fn show(&mut self, entry: Entry) -> Result<(), Error> {
        if self.console.is_json() {
            return self.console.json(&entry).await;
        }
        let live = self.console.is_live();
        match entry.event {
            Event::TextDelta { text, .. } if live => {
                if std::mem::take(&mut self.message_done) {
                    self.shown.clear();
                }
                self.shown.push_str(&text);
                self.console.stream(&text).await
            }
            Event::Message { text, .. } if live => {
                let streamed = !self.message_done && self.shown == text;
                if !streamed {
                    self.console.say(&text).await?;
                }
                (self.shown, self.message_done) = (text, true);
                self.console.end_line().await
            }
            Event::ReviewRequested(review) => self.asker.offer(self.console, *review).await,
            Event::ReviewDecided { review, .. } | Event::ReviewWithdrawn { review, .. } => {
                self.asker.settled(self.console, review).await
            }
            Event::ToolStarted { tool, .. } => {
                self.console
                    .note(&format!("· {}: {}", brief(&tool.name), brief(&tool.summary)))
                    .await
            }
            Event::ToolEnded { tool, .. } if !tool.ok => {
                self.console
                    .note(&format!("· {} failed: {}", brief(&tool.name), brief(&tool.output)))
                    .await
            }
            event @ (Event::Notice { .. }
            | Event::ConnectionLost { .. }
            | Event::ConversationRestarted { .. }
            | Event::SteerSettled { .. }) => {
                self.console.note(&format!("· {}", describe::event(&event))).await
            }
            _ => Ok(()),
        }
    }

    /// Says whether to go on waiting.
    async fn on_ctrl_c(&mut self, press: u32) -> Result<bool, Error> {
        let (session, turn) = (self.session.clone(), self.turn);
        // How either call fares shows in the journal, which is being followed anyway.
        let note = match press {
            1 => {
                self.calls.spawn(async move { drop(session.interrupt(turn).await) });
                "\ninterrupting; Ctrl-C again stops all its processes"
            }
            2 => {
                self.calls.spawn(async move { drop(session.stop().await) });
                "\nstopping; Ctrl-C again leaves without the proof"
            }
            _ => return Ok(false),
        };
        self.console.note(note).await.map(|()| true)
    }
}
