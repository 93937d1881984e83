//! Reading a pipe that descendants may hold open for ever.

use std::io;

use tokio::net::unix::pipe;

pub(crate) const CHUNK: usize = 64 * 1024;

/// Appends one read to `buffer`, and gives its length: 0 at the end of the stream. Cancel-safe.
pub(crate) async fn read(pipe: &pipe::Receiver, buffer: &mut Vec<u8>) -> io::Result<usize> {
    // A pipe that is always ready must not starve the runtime.
    tokio::task::coop::consume_budget().await;
    loop {
        pipe.readable().await?;
        buffer.reserve(CHUNK);
        match pipe.try_read_buf(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result,
        }
    }
}

/// Hands each read to `sink` until the stream ends. Cancel-safe.
pub(crate) async fn read_to_end(pipe: &pipe::Receiver, mut sink: impl FnMut(&[u8])) {
    let mut buffer = Vec::new();
    while let Ok(1..) = read(pipe, &mut buffer).await {
        sink(&buffer);
        buffer.clear();
    }
}

/// What is in the pipe at this moment, however fast more arrives. After a writer's exit, that includes all it wrote.
pub(crate) fn take_buffered(pipe: &pipe::Receiver) -> Vec<u8> {
    // Asks the kernel, since the runtime may not have heard yet that the pipe is readable.
    let mut bytes = vec![0; rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize];
    let len = rustix::io::read(pipe, &mut bytes[..]).unwrap_or(0);
    bytes.truncate(len);
    bytes
}
