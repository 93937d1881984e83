//! Starting an anchor, and the owner's side of the talk with it.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::{convert::Infallible, sync::OnceLock, time::Duration};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::identity::AnchorId;
use crate::launch::{Launched, Leash};
use crate::os::{self, Key};
use crate::receipt::Receipt;
use crate::stop::Target;
use crate::wire::{ANCHOR_NAME, Event, Request};
use crate::{Command, Exit, Grace, ProcessId, SpawnError, TreeIdentity};

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/anchor"));

pub(crate) async fn launch(command: &Command, stdio: [OwnedFd; 3]) -> Result<Launched, SpawnError> {
    let failed = |error| command.anchor_error(error);
    let here = ProcessId::current().map_err(failed)?;
    let (receipt, secret) = Receipt::new();
    let request = Request {
        secret,
        receipt: receipt.path().into(),
        program: command.program.clone(),
        args: command.args.clone(),
        env: command.environment().into_iter().collect(),
        dir: command.dir.clone().map(Into::into),
    };

    let (socket, far_end) = UnixStream::pair().map_err(failed)?;
    send_stdio(&socket, stdio).map_err(failed)?;
    socket.set_nonblocking(true).map_err(failed)?;
    // If this future is dropped, the leash ends the tree. Nobody has its identity yet, so no receipt is left.
    let leash = Leash::new(socket.try_clone().map_err(failed)?);
    let mut socket = tokio::net::UnixStream::from_std(socket).map_err(failed)?;
    let mut root = start(far_end).map_err(failed)?;
    let key = os::existing(root.id().unwrap_or(0)).map_err(failed)?.key;

    socket.write_all(&request.encode()).await.map_err(failed)?;
    let answer = tokio::select! {
        answer = next_event(&mut socket) => answer,
        never = keep_awake(key) => match never {},
    };
    match answer {
        Some(Event::Started { pid, start }) => {
            let leader = here.neighbour(Key { pid, start });
            let identity = TreeIdentity { leader, anchor: Some(AnchorId { key, receipt }) };
            Ok(Launched { identity, root, events: Some(socket), leash: Some(leash) })
        }
        Some(Event::SpawnFailed { errno }) => {
            let _ = root.wait().await;
            Err(command.error(io::Error::from_raw_os_error(errno)))
        }
        _ => {
            let exit = root.wait().await.map_or(Exit::Unknown, Exit::from);
            // It may have been the leader that killed it, and nobody would own that leader.
            let identity = TreeIdentity {
                leader: here.neighbour(key),
                anchor: Some(AnchorId { key, receipt }),
            };
            identity.discard_receipt();
            let target = Target::stored(identity).await;
            target.root_just_ended().await;
            target.stop(Grace::none()).await;
            Err(failed(io::Error::other(format!("the anchor ended early, with {exit}"))))
        }
    }
}

/// A leader can freeze its anchor before that has answered.
async fn keep_awake(anchor: Key) -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        anchor.signal(&[rustix::process::Signal::CONT]);
    }
}

async fn next_event(socket: &mut tokio::net::UnixStream) -> Option<Event> {
    let mut bytes = [0; Event::LEN];
    socket.read_exact(&mut bytes).await.ok()?;
    Event::decode(bytes)
}

/// Needs no hook between fork and exec, so the standard library uses `posix_spawn`, whose cost does not grow with
/// this program's memory. The command travels over the socket, out of reach of `pkill -f` and the dynamic loader.
fn start(socket: UnixStream) -> io::Result<tokio::process::Child> {
    tokio::process::Command::new(format!("/proc/self/fd/{}", image()?.as_raw_fd()))
        .arg0(&*ANCHOR_NAME.to_string_lossy())
        .env_clear()
        .stdin(OwnedFd::from(socket))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}

/// The anchor's executable, in sealed memory that all anchors share.
fn image() -> io::Result<&'static File> {
    static IMAGE: OnceLock<File> = OnceLock::new();
    if let Some(image) = IMAGE.get() {
        return Ok(image);
    }
    if PROGRAM.is_empty() {
        return Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "proc-group was built without a linker for this target",
        ));
    }
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 do not know EXEC, and later ones may require it.
    let memory = memfd_create(ANCHOR_NAME, flags | MemfdFlags::EXEC)
        .or_else(|_| memfd_create(ANCHOR_NAME, flags))?;
    let mut image = File::from(memory);
    image.write_all(PROGRAM)?;
    fcntl_add_seals(
        &image,
        SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL,
    )?;
    Ok(IMAGE.get_or_init(|| image))
}

fn send_stdio(socket: &UnixStream, stdio: [OwnedFd; 3]) -> io::Result<()> {
    let fds = stdio.each_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}
