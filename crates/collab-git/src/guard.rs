//! A lock on files that also ends whatever its last holder left running in them.
//!
//! A lease cannot do this job. Its holder may wake from a pause after it was replaced, and git does
//! not check fences. The kernel keeps this lock for a paused process, and frees it for a dead one.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use collab_core::{Code, Error};
use proc_group::{Grace, TreeIdentity};

use crate::{Result, files};

const POLL: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) struct Guard {
    file: Arc<File>,
    path: PathBuf,
}

impl Guard {
    pub(crate) async fn take(path: &Path) -> Result<Self> {
        loop {
            match Self::try_take(path).await? {
                Some(guard) => return Ok(guard),
                None => tokio::time::sleep(POLL).await,
            }
        }
    }

    pub(crate) async fn try_take(path: &Path) -> Result<Option<Self>> {
        let locked = files::with("lock", path, |path| {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let file = File::options().write(true).create(true).truncate(false).open(path)?;
            match file.try_lock() {
                Ok(()) => {
                    Ok(Some((Self { file: file.into(), path: path.into() }, fs::read(path)?)))
                }
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        });
        let Some((guard, noted)) = locked.await? else { return Ok(None) };
        if let Ok(tree) = serde_json::from_slice::<TreeIdentity>(&noted) {
            // TERM comes first, on which git removes its locks. A tree that cannot be seen from
            // here has no survivors to list, and died with the owner whose lock we now have.
            let report = tree.stop(Grace::default()).await.into_report();
            if !report.survivors().is_empty() {
                let message = format!("a process that held {} cannot be stopped", path.display());
                return Err(Error::new(Code::ProofInsufficient, message));
            }
            tree.discard_receipt();
        }
        if !noted.is_empty() {
            guard.note(None).await?;
        }
        Ok(Some(guard))
    }

    /// Names the tree that runs under this guard, or says that none does.
    pub(crate) async fn note(&self, tree: Option<&TreeIdentity>) -> Result {
        let (file, tree) = (Arc::clone(&self.file), tree.cloned());
        files::with("write", &self.path, move |_| match tree {
            Some(tree) => file.write_all_at(&serde_json::to_vec(&tree)?, 0),
            None => file.set_len(0),
        })
        .await
    }

    /// A file with this content, for a guarded program's stdin.
    pub(crate) async fn input(&self, bytes: &[u8]) -> Result<PathBuf> {
        if bytes.is_empty() {
            return Ok("/dev/null".into());
        }
        let path = self.path.with_added_extension("input");
        files::write(&path, bytes.to_vec()).await.map(|()| path)
    }

    /// For when what it protected is gone for good.
    pub(crate) async fn discard(&self) -> Result {
        files::remove(&self.path.with_added_extension("input")).await?;
        files::remove(&self.path).await
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being started shares the descriptor.
        let _ = self.file.unlock();
    }
}
