//! Why a worker died, kept where it can be written when the store cannot.
//!
//! A note is a small private file in shared memory, so a full disk does not stop it and reading it
//! does not block. The session's next worker moves it into the journal.

use std::{
    env,
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use collab_core::{Error, SessionId};

fn path(session: SessionId) -> PathBuf {
    let memory = Path::new("/dev/shm");
    let folder = if memory.is_dir() { memory.to_owned() } else { env::temp_dir() };
    folder.join(format!("collab-{session}"))
}

pub(crate) fn write(session: SessionId, cause: &Error) -> io::Result<()> {
    remove(session);
    let file = File::options().write(true).create_new(true).mode(0o600).open(path(session))?;
    Ok(serde_json::to_writer(file, cause)?)
}

pub(crate) fn read(session: SessionId) -> Option<Error> {
    let path = path(session);
    // Anyone may make a file in that folder.
    let found = fs::symlink_metadata(&path).ok()?;
    let is_ours = found.is_file() && found.uid() == nix::unistd::geteuid().as_raw();
    serde_json::from_slice(&is_ours.then(|| fs::read(path))?.ok()?).ok()
}

pub(crate) fn remove(session: SessionId) {
    let _ = fs::remove_file(path(session));
}
