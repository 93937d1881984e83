//! The two output streams, for people or for programs.

use std::io::{self, IsTerminal};

use collab_core::{Code, Error};
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt, Stderr, Stdout};

use super::{line::Line, text};

/// All that the command prints goes through here, where control characters are made harmless.
pub(super) struct Console {
    json: bool,
    stdout: Stdout,
    stderr: Stderr,
    /// Whether live text has left the cursor in the middle of a line.
    mid_line: bool,
    reader_gone: bool,
}

impl Console {
    pub(super) fn new(json: bool) -> Self {
        Self {
            json,
            stdout: tokio::io::stdout(),
            stderr: tokio::io::stderr(),
            mid_line: false,
            reader_gone: false,
        }
    }

    pub(super) fn is_json(&self) -> bool {
        self.json
    }

    /// Whether a person watches stdout.
    pub(super) fn is_live(&self) -> bool {
        !self.json && io::stdout().is_terminal()
    }

    /// Whether a person can be asked.
    pub(super) fn is_interactive(&self) -> bool {
        !self.json && io::stdin().is_terminal()
    }

    pub(super) fn is_reader_gone(&self) -> bool {
        self.reader_gone
    }

    /// Prints a result on stdout: as JSON, or in words.
    pub(super) async fn result(
        &mut self,
        line: impl Serialize,
        words: impl FnOnce() -> String,
    ) -> Result<(), Error> {
        if self.json { self.json(&line).await } else { self.say(&words()).await }
    }

    pub(super) async fn json(&mut self, value: &impl Serialize) -> Result<(), Error> {
        let line = text::json_line(value)
            .map_err(|error| Error::new(Code::Io, format!("cannot print as JSON: {error}")))?;
        for piece in line {
            self.write_out(&piece).await?;
        }
        Ok(())
    }

    /// Prints text on stdout, and ends its line.
    pub(super) async fn say(&mut self, words: &str) -> Result<(), Error> {
        self.end_line().await?;
        self.stream(words).await?;
        self.end_line().await
    }

    /// Prints text on stdout as it comes.
    pub(super) async fn stream(&mut self, words: &str) -> Result<(), Error> {
        if !words.is_empty() {
            self.mid_line = !words.ends_with('\n');
        }
        self.write_out(text::harmless(words).as_bytes()).await
    }

    pub(super) async fn end_line(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.mid_line) { self.write_out(b"\n").await } else { Ok(()) }
    }

    /// Prints progress on stderr, for people only.
    pub(super) async fn note(&mut self, words: &str) -> Result<(), Error> {
        self.prompt(&format!("{words}\n")).await
    }

    /// Like a note, but leaves the cursor after it.
    pub(super) async fn prompt(&mut self, words: &str) -> Result<(), Error> {
        if !self.json {
            self.end_line().await?;
            // Progress that nobody reads is no reason to give up on the answer.
            let _ = write(&mut self.stderr, text::harmless(words).as_bytes()).await;
        }
        Ok(())
    }

    pub(super) async fn warning(&mut self, message: &str) -> Result<(), Error> {
        if self.json {
            self.json(&Line::Warning { message }).await
        } else {
            self.note(&format!("warning: {message}")).await
        }
    }

    /// Uses stderr also for a program, if stdout is what has failed.
    pub(super) async fn error(&mut self, error: &Error) -> Result<(), Error> {
        let printed =
            if self.json { self.json(&Line::Error(error)).await } else { self.end_line().await };
        if self.json && printed.is_ok() {
            return printed;
        }
        let next =
            next_step(error.code()).map(|step| format!("\n  next: {step}")).unwrap_or_default();
        let words = format!("error: {error} [{}]{next}\n", error.code());
        let _ = write(&mut self.stderr, text::harmless(&words).as_bytes()).await;
        printed
    }

    /// Writes bytes of our own making to stdout, as they are.
    pub(super) async fn write_out(&mut self, bytes: &[u8]) -> Result<(), Error> {
        write(&mut self.stdout, bytes).await.map_err(|error| {
            self.reader_gone = error.kind() == io::ErrorKind::BrokenPipe;
            Error::new(Code::Io, format!("cannot write to stdout: {error}"))
        })
    }
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// The command that usually comes next.
fn next_step(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::UnknownSession | Code::Removed => "`collab ls` lists the sessions of this store",
        Code::Busy => "see `collab wait`, `collab steer`, `collab interrupt` and `collab stop`",
        Code::StaleReview | Code::DecisionNotOffered => {
            "`collab status SESSION` shows the reviews that wait"
        }
        Code::ReconciliationRequired => {
            "see `collab recover SESSION` and `collab resolve SESSION --reason TEXT`"
        }
        Code::HostMissing => "--host-bin names the program, and `collab doctor` checks it",
        Code::UnknownConversation => "`collab inspect --host HOST` lists the host's conversations",
        Code::ConversationArchived => "--unarchive brings it back",
        Code::StoreUnavailable | Code::NotAStore => "--store chooses another store",
        Code::StoreDamaged => "`collab verify` shows all the damage; other streams stay usable",
        Code::UnknownTask => "a task is named by the `id` in its plan; `collab task ls` lists them",
        Code::UnknownSubtask => "`collab task status TASK` lists the subtasks",
        Code::ProofInsufficient => {
            "make sure that its processes are gone, then `collab task resolve TASK SUBTASK`"
        }
        Code::NoResult => "`collab task retry TASK SUBTASK` has it run again",
        Code::StoreTooNew => "upgrade collab",
        _ => return None,
    })
}
