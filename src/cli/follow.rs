//! Watching a turn to its end: its output and its reviews.

use collab_core::{Code, Error};
use harness_session::{Ending, Entry, Event, Outcome, Session, Turn};

use super::{
    Context, Exit, ask::Asker, console::Console, ctrl_c::CtrlC, describe, stdin::Unread,
    text::brief,
};

struct Watch<'a> {
    console: &'a mut Console,
    asker: Asker,
    /// The text of the message that a terminal is being shown, or was shown last.
    shown: String,
    message_done: bool,
}

/// Starts a turn, prints it, waits for the stop that follows it, and prints its end last.
pub(super) async fn to_the_end(
    context: &mut Context,
    session: &Session,
    start: impl Future<Output = Result<Turn, Error>>,
    unread: Option<Unread>,
) -> Result<Exit, Error> {
    let mut ctrl_c = CtrlC::listen(session, &context.console)?;
    let mut watch = Watch {
        asker: Asker::new(session.clone()),
        console: &mut context.console,
        shown: String::new(),
        message_done: false,
    };
    let followed = async {
        let turn = start.await?;
        ctrl_c.aim_at(turn.id());
        Ok::<_, Error>((watch.until_end(turn).await?, session.wound_down().await))
    };
    let followed = followed.await;
    ctrl_c.settled().await;
    let ((end, stop), shown) = (followed?, watch.shown);
    if let Some(killed) =
        stop.as_ref().ok().and_then(Option::as_ref).filter(|report| !report.killed().is_empty())
    {
        context.console.note(&describe::stop(killed)).await?;
    }
    if let Some(unread) = unread {
        unread.report(&mut context.console).await?;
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
            Some(output) if !console.is_live() || shown.is_empty() => console.json(output).await?,
            _ if text != shown => console.say(text).await?,
            _ => console.end_line().await?,
        }
        for denial in &outcome.denied {
            console.note(&describe::denial(denial)).await?;
        }
        console.note(&describe::outcome(outcome)).await?;
    }
    Ok(Some(outcome.ending))
}

impl Watch<'_> {
    /// Shows all but the turn's end, and returns that.
    async fn until_end(&mut self, mut turn: Turn) -> Result<Entry, Error> {
        self.console.note(&format!("session {}", turn.session().id())).await?;
        loop {
            tokio::select! {
                entry = turn.next_entry() => match entry {
                    Some(end @ Entry { event: Event::TurnEnded { .. }, .. }) => return Ok(end),
                    Some(entry) => self.show(entry).await?,
                    None => return Err(cut_short(turn).await),
                },
                typed = self.asker.typed() => self.asker.reply(self.console, typed).await?,
            }
        }
    }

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
}

/// Why a turn's events stopped before its end.
pub(super) async fn cut_short(turn: Turn) -> Error {
    let unexplained = || Error::new(Code::NoTurn, "the turn has no more events");
    turn.outcome().await.err().unwrap_or_else(unexplained)
}
