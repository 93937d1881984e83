//! Keeping two sessions off one conversation, since no agent does.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use collab_core::{Code, Digest, Error};

use crate::Acp;

/// The system releases it when its process dies.
#[derive(Debug)]
pub(crate) struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    pub(crate) async fn take(host: &Acp, conversation: &str) -> Result<Self, Error> {
        let home = host
            .program
            .variable("HOME")
            .map_or_else(|| host.program.home(), |it| Ok(it.into()))?;
        // The agent chose the id, so it is no part of the path.
        let name = Digest::of_parts([host.name.as_bytes(), conversation.as_bytes()]);
        let path = home.join(".local/state/collab/conversations").join(name.to_string());
        let locked = tokio::task::spawn_blocking(move || Self::try_at(&path)).await;
        locked.unwrap_or_else(|error| Err(TryLockError::Error(error.into()))).map_err(|error| {
            match error {
                TryLockError::WouldBlock => Error::new(
                    Code::ConversationInUse,
                    format!("another session holds conversation {conversation}"),
                ),
                TryLockError::Error(error) => {
                    Error::caused(Code::Io, "cannot lock the conversation", error)
                }
            }
        })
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
