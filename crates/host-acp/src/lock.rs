//! Locks between sessions that the agents lack: on a conversation, and on starting.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use collab_core::{Code, Digest, Error};
use tokio::time::{Instant, sleep};

use crate::Acp;

/// After this an agent starts out of turn, so that one which hangs does not stop the rest.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);

/// The system releases it when its process dies.
#[derive(Debug)]
pub(crate) struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    pub(crate) async fn on_conversation(host: &Acp, id: &str) -> Result<Self, Error> {
        Self::take(host, "conversations", id.as_bytes()).await?.ok_or_else(|| {
            Error::new(Code::ConversationInUse, format!("another session holds conversation {id}"))
        })
    }

    /// Waits until no other agent with the same home is starting, if this one needs that.
    pub(crate) async fn on_starting(host: &Acp) -> Result<Option<Self>, Error> {
        if !host.agent.starts_alone {
            return Ok(None);
        }
        let home = host.program.home()?.into_os_string();
        let deadline = Instant::now() + LONGEST_WAIT;
        while Instant::now() < deadline {
            match Self::take(host, "starts", home.as_encoded_bytes()).await? {
                None => sleep(POLL).await,
                lock => return Ok(lock),
            }
        }
        Ok(None)
    }

    /// Gives `None` if someone else has it.
    async fn take(host: &Acp, folder: &str, key: &[u8]) -> Result<Option<Self>, Error> {
        let home = host
            .program
            .variable("HOME")
            .map_or_else(|| host.program.home(), |it| Ok(it.into()))?;
        // An agent may have chosen the key, so it is no part of the path.
        let name = Digest::of_parts([host.name.as_bytes(), key]);
        let folder = home.join(".local/state/collab").join(folder);
        let path = folder.join(name.to_string());
        let locked = tokio::task::spawn_blocking(move || Self::try_at(&path)).await;
        match locked.unwrap_or_else(|error| Err(TryLockError::Error(error.into()))) {
            Ok(lock) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                let what = format!("cannot lock a file in {}", folder.display());
                Err(Error::caused(Code::Io, what, error))
            }
        }
    }

    fn try_at(path: &Path) -> Result<Self, TryLockError> {
        let open = || -> io::Result<File> {
            fs::create_dir_all(path.with_file_name(""))?;
            File::options().append(true).create(true).open(path)
        };
        loop {
            let file = open().map_err(TryLockError::Error)?;
            file.try_lock()?;
            // Its last holder may have removed it just now.
            if file.metadata().map_err(TryLockError::Error)?.nlink() > 0 {
                return Ok(Self { path: path.to_owned(), _file: file });
            }
        }
    }

    pub(crate) async fn release(self) {
        // A file that stays behind locks nothing.
        let _ = tokio::fs::remove_file(&self.path).await;
    }
}
