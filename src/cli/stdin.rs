//! Text on stdin: taken into a prompt when that is asked for, and never dropped in silence.

use std::{
    future::pending,
    io::{self, ErrorKind, IsTerminal},
    time::Duration,
};

use collab_core::{Code, Error};
use harness_session::Prompt;

use super::console::Console;
use crate::options::read_text;

const POLL: Duration = Duration::from_millis(10);
const REMEDY: &str = "give --stdin to append it to the prompt, or </dev/null to leave it out";

/// Watches for input that the prompt does not include. It reads none, so nothing waits for a pipe.
#[derive(Clone, Copy)]
pub(super) struct Unread {
    is_watched: bool,
}

/// The text of a prompt, from its argument and, for `-` or with `append`, from stdin.
pub(super) async fn prompt_text(argument: &str, append: bool) -> Result<(String, Unread), Error> {
    if argument != "-" && !append {
        let unread = Unread { is_watched: !io::stdin().is_terminal() };
        return if unread.has_data() { Err(refusal()) } else { Ok((argument.to_owned(), unread)) };
    }
    let input = read_text(tokio::io::stdin(), Prompt::MAX_BYTES).await.map_err(|error| {
        let is_long = error.kind() == ErrorKind::FileTooLarge;
        let code = if is_long { Code::PromptTooLarge } else { Code::InvalidArgument };
        Error::caused(code, "cannot take the prompt from stdin", error)
    })?;
    let text = match argument {
        "-" => input,
        _ if input.is_empty() => argument.to_owned(),
        _ => format!("{argument}\n\n{input}"),
    };
    Ok((text, Unread { is_watched: false }))
}

impl Unread {
    fn has_data(self) -> bool {
        self.is_watched && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
    }

    /// Resolves when data has come.
    pub(super) async fn objection(self) -> Error {
        if !self.is_watched || rustix::io::ioctl_fionread(io::stdin()).is_err() {
            return pending().await;
        }
        while !self.has_data() {
            tokio::time::sleep(POLL).await;
        }
        refusal()
    }

    /// Says so if data has come since the prompt was sent.
    pub(super) async fn report(self, console: &mut Console) -> Result<(), Error> {
        if !self.has_data() {
            return Ok(());
        }
        console.warning(&format!("data came on stdin after the prompt was sent, and the agent has not seen it; {REMEDY}")).await
    }
}

fn refusal() -> Error {
    Error::new(
        Code::InvalidArgument,
        format!("stdin holds data that the agent would not see; {REMEDY}"),
    )
}
