//! A process that outlives the one that started it.

use std::{io, process::Stdio};

use tokio::sync::watch;

use crate::{Command, Exit, ProcessId, launch, os};

/// A process from [`Command::spawn_detached`]. Dropping this leaves it running; it is reaped in any case.
#[derive(Debug, Clone)]
pub struct Detached {
    id: ProcessId,
    exit: watch::Receiver<Option<Exit>>,
}

impl Detached {
    pub(crate) fn spawn(command: &Command) -> io::Result<Self> {
        let mut detached = command.to_std();
        detached.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        os::without_inherited_descriptors(&mut detached)?;
        let (id, mut child) = launch::in_own_session(detached)?;

        let (publish, exit) = watch::channel(None);
        tokio::spawn(async move {
            publish.send(Some(child.wait().await.map_or(Exit::Unknown, Exit::from)))
        });
        Ok(Self { id, exit })
    }

    /// Which process it is.
    pub fn id(&self) -> &ProcessId {
        &self.id
    }

    /// Waits for it to end. Cancel-safe.
    pub async fn exited(&self) -> Exit {
        self.exit
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|exit| *exit)
            .unwrap_or(Exit::Unknown)
    }
}
