//! Writing whole lines to the leader, in order.

use std::{io, sync::Mutex};

use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot, watch};

use crate::lock;
use crate::supervisor::{Status, leader_exit};

const QUEUED_LINES: usize = 16;

type Write = (Vec<u8>, oneshot::Sender<io::Result<()>>);

/// A task does the writing, so a caller that gives up never leaves half a line.
#[derive(Debug)]
pub(crate) struct Stdin(Mutex<Option<mpsc::Sender<Write>>>);

impl Stdin {
    pub(crate) fn new(mut pipe: pipe::Sender, status: watch::Receiver<Status>) -> Self {
        let (sender, mut queue) = mpsc::channel::<Write>(QUEUED_LINES);
        let write_all = async move {
            while let Some((line, done)) = queue.recv().await {
                let _ = done.send(pipe.write_all(&line).await);
            }
        };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                // A descendant may hold the pipe and never read it.
                _ = leader_exit(&status) => {}
                () = write_all => {}
            }
        });
        Self(Mutex::new(Some(sender)))
    }

    pub(crate) async fn write_line(&self, line: &[u8]) -> io::Result<()> {
        if memchr::memchr(b'\n', line).is_some() {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "a line cannot contain a line feed",
            ));
        }
        let closed = || io::Error::new(io::ErrorKind::BrokenPipe, "the process's stdin is closed");
        let queue = lock(&self.0).clone().ok_or_else(closed)?;
        let (done, result) = oneshot::channel();
        queue.send(([line, b"\n"].concat(), done)).await.map_err(|_| closed())?;
        drop(queue);
        result.await.map_err(|_| closed())?
    }

    pub(crate) fn close(&self) {
        lock(&self.0).take();
    }
}
