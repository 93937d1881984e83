//! Wake-ups between processes, through named pipes.
//!
//! No byte is ever sent. Linux reports a hang-up to every reader of a pipe when a writer has come
//! and gone, so opening and closing it wakes all who wait on that pipe and nobody else. Unlike an
//! inotify instance, a pipe counts against no limit per user and closes at once.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use collab_core::{Digest, store::StreamName};
use nix::{libc::O_NONBLOCK, sys::stat::Mode, unistd::mkfifo};
use tokio::sync::watch;

use super::file::create_folder;

/// Streams share this many pipes, which stay until the store's last user leaves. Making and deleting a
/// file for each stream would cost more than the few needless wake-ups.
const PIPES: u16 = 1024;

#[derive(Debug)]
pub(super) struct Bells {
    folder: PathBuf,
    /// Rung for every stream, for those in this process who could not get a pipe.
    any: watch::Sender<()>,
}

impl Bells {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, any: watch::Sender::new(()) }
    }

    pub(super) fn ring(&self, stream: &StreamName) {
        // Fails when nobody waits.
        let _ = File::options().write(true).custom_flags(O_NONBLOCK).open(self.path(stream));
        self.any.send_replace(());
    }

    pub(super) fn any(&self) -> watch::Receiver<()> {
        self.any.subscribe()
    }

    /// A pipe that hangs up at the next ring.
    pub(super) fn listen(&self, stream: &StreamName) -> io::Result<File> {
        if !cfg!(target_os = "linux") {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let path = self.path(stream);
        let open = || File::options().read(true).custom_flags(O_NONBLOCK).open(&path);
        open().or_else(|_| {
            // A restored backup has no folder yet; a deleted store's must not come back.
            if self.folder.parent().is_some_and(Path::exists) {
                create_folder(&self.folder)?;
            }
            // Another process may be first.
            let _ = mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR);
            open()
        })
    }

    fn path(&self, stream: &StreamName) -> PathBuf {
        let [first, second, ..] = *Digest::of(stream.as_str()).as_bytes();
        self.folder.join((u16::from_be_bytes([first, second]) % PIPES).to_string())
    }
}

pub(super) fn remove_pipes(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_fifo()) {
            retire(&entry.path());
        }
    }
}

/// Removes a pipe and then rings it, so that any who still wait there make a new one.
fn retire(path: &Path) {
    let ringing = File::options().read(true).write(true).custom_flags(O_NONBLOCK).open(path);
    if ringing.is_ok() {
        let _ = fs::remove_file(path);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::fd::AsFd;

    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

    use super::*;

    fn has_rung(pipe: &File) -> bool {
        poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO).unwrap() == 1
    }

    #[test]
    fn a_ring_wakes_all_who_wait_on_that_stream_and_nobody_else() {
        let folder = tempfile::tempdir().unwrap();
        let bells = Bells::new(folder.path().join("wait"));
        let (busy, idle) = (StreamName::new("s", 1), StreamName::new("s", 2));
        let pipes = [&busy, &busy, &idle].map(|stream| bells.listen(stream).unwrap());
        assert_eq!(pipes.each_ref().map(has_rung), [false; 3]);
        bells.ring(&busy);
        // A child that another test is spawning may hold the write end for a moment.
        let mut first = [PollFd::new(pipes[0].as_fd(), PollFlags::POLLIN)];
        poll(&mut first, 60_000_u16).unwrap();
        assert_eq!(pipes.each_ref().map(has_rung), [true, true, false]);
        assert!(!has_rung(&bells.listen(&busy).unwrap()));
    }
}
