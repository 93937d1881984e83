//! A tree's stdout, line by line.

use std::os::fd::OwnedFd;
use std::{fmt, io, mem};

use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::output::{self, CHUNK};
use crate::pace::Pace;
use crate::supervisor::{Status, leader_exit};

/// A line past this length gets all its room at once, since growing step by step leaves holes in the
/// heap. Pages that it never touches cost nothing.
const LONG_LINE: usize = 1024 * 1024;
const LONG_LINE_ROOM: usize = 64 * 1024 * 1024;

/// Why a line could not be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LineError {
    /// A line passed the cap. The rest of it is skipped, and the lines after it can still be read.
    #[error("a line of output is longer than {limit} bytes")]
    #[non_exhaustive]
    TooLong {
        /// The cap, from [`Command::max_line`](crate::Command::max_line).
        limit: usize,
    },
    /// The pipe failed, which ends the lines.
    #[error("cannot read the output: {0}")]
    Io(io::Error),
}

/// A tree's stdout, split on LF and on nothing else. It does not keep the tree alive.
pub struct Lines {
    pipe: Pipe,
    status: watch::Receiver<Status>,
    pace: Pace,
    splitter: Splitter,
}

enum Pipe {
    Watched(pipe::Receiver),
    /// The runtime must not watch it, or each write would still wake the thread.
    Paused(OwnedFd),
    Ended,
}

impl Lines {
    pub(crate) fn new(pipe: pipe::Receiver, status: watch::Receiver<Status>, limit: usize) -> Self {
        let splitter = Splitter { limit, ..Splitter::default() };
        Self { pipe: Pipe::Watched(pipe), status, pace: Pace::new(Instant::now()), splitter }
    }

    /// The next line, without its LF. The last one need not have had one. Cancel-safe.
    ///
    /// The lines end with the stream, or once the leader has exited and all that it wrote is read, even if a
    /// descendant still holds the pipe. In a flood of short lines, each may wait up to 16 ms to be read with
    /// the next ones.
    pub async fn next(&mut self) -> Option<Result<Vec<u8>, LineError>> {
        loop {
            if let Some(line) = self.splitter.next() {
                return Some(line);
            }
            if let Err(error) = self.pause().await {
                return Some(Err(LineError::Io(error)));
            }
            let Pipe::Watched(pipe) = &self.pipe else { return self.splitter.finish().map(Ok) };
            let read = tokio::select! {
                biased;
                _ = leader_exit(&self.status) => {
                    self.splitter.chunk = output::take_buffered(pipe);
                    Ok(0)
                }
                read = output::read(pipe, &mut self.splitter.chunk) => read,
            };
            self.pace.note(&self.splitter.chunk, Instant::now());
            if !matches!(read, Ok(1..)) {
                self.pipe = Pipe::Ended;
            }
            if let Err(error) = read {
                return Some(Err(LineError::Io(error)));
            }
        }
    }

    /// The next line, if it came in one read with those before it. It neither waits nor reads.
    pub fn next_buffered(&mut self) -> Option<Result<Vec<u8>, LineError>> {
        self.splitter.next()
    }

    /// Waits until the next read is due. Cancel-safe.
    async fn pause(&mut self) -> io::Result<()> {
        let Some(due) = self.pace.due() else { return Ok(()) };
        self.pipe = match mem::replace(&mut self.pipe, Pipe::Ended) {
            Pipe::Watched(pipe) => Pipe::Paused(pipe.into_nonblocking_fd()?),
            other => other,
        };
        sleep_until(due).await;
        if let Pipe::Paused(fd) = mem::replace(&mut self.pipe, Pipe::Ended) {
            self.pipe = Pipe::Watched(pipe::Receiver::from_owned_fd_unchecked(fd)?);
        }
        Ok(())
    }
}

impl fmt::Debug for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lines").field("limit", &self.splitter.limit).finish_non_exhaustive()
    }
}

/// Scans each byte once. A long line's memory leaves with the line.
#[derive(Default)]
struct Splitter {
    limit: usize,
    /// The latest read, of about [`CHUNK`] bytes. It is empty whenever `next` gave `None`.
    chunk: Vec<u8>,
    consumed: usize,
    line: Vec<u8>,
    /// Within a line that was reported as too long.
    skipping: bool,
}

impl Splitter {
    fn next(&mut self) -> Option<Result<Vec<u8>, LineError>> {
        while self.consumed < self.chunk.len() {
            let rest = &self.chunk[self.consumed..];
            let end = memchr::memchr(b'\n', rest);
            let piece = &rest[..end.unwrap_or(rest.len())];
            self.consumed += piece.len() + usize::from(end.is_some());

            if self.skipping {
                self.skipping = end.is_none();
            } else if piece.len() > self.limit - self.line.len() {
                (self.line, self.skipping) = (Vec::new(), end.is_none());
                return Some(Err(LineError::TooLong { limit: self.limit }));
            } else {
                if self.line.len() > LONG_LINE {
                    self.line.reserve(LONG_LINE_ROOM.saturating_sub(self.line.len()));
                }
                self.line.extend_from_slice(piece);
                if end.is_some() {
                    return Some(Ok(mem::take(&mut self.line)));
                }
            }
        }
        self.chunk.clear();
        self.chunk.shrink_to(CHUNK);
        self.consumed = 0;
        None
    }

    fn finish(&mut self) -> Option<Vec<u8>> {
        Some(mem::take(&mut self.line)).filter(|line| !line.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn lines_do_not_depend_on_how_reads_fall(
            bytes in prop::collection::vec(prop::sample::select(&b"\n\rab\xff\0"[..]), 0..200),
            read_len in 1..40_usize,
            limit in 0..12_usize,
        ) {
            let mut splitter = Splitter { limit, ..Splitter::default() };
            let mut lines = Vec::new();
            for read in bytes.chunks(read_len) {
                splitter.chunk.extend(read);
                lines.extend(std::iter::from_fn(|| splitter.next()).map(Result::ok));
            }
            lines.extend(splitter.finish().map(Some));

            let expected: Vec<_> = bytes
                .split_inclusive(|&byte| byte == b'\n')
                .map(|line| line.strip_suffix(b"\n").unwrap_or(line))
                .map(|line| (line.len() <= limit).then(|| line.to_vec()))
                .collect();
            prop_assert_eq!(lines, expected);
        }
    }
}
