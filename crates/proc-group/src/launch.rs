//! Starting a tree's first process, with or without an anchor.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::{fd::OwnedFd, unix::net::UnixStream};

use tokio::net::unix::pipe;
use tokio::process::Child;

use crate::{Command, ProcessId, Scope, SpawnError, TreeIdentity, os, wire};

pub(crate) struct Launched {
    pub(crate) identity: TreeIdentity,
    /// Our own child: the anchor, or else the leader.
    pub(crate) root: Child,
    pub(crate) events: Option<tokio::net::UnixStream>,
    pub(crate) leash: Option<Leash>,
}

/// Our ends of the leader's standard streams.
pub(crate) struct Pipes {
    pub(crate) stdin: pipe::Sender,
    pub(crate) stdout: pipe::Receiver,
    pub(crate) stderr: pipe::Receiver,
}

/// Has the anchor kill the tree when dropped, with or without a runtime.
#[derive(Debug)]
pub(crate) struct Leash {
    socket: UnixStream,
    pub(crate) keep_receipt: bool,
}

impl Leash {
    #[cfg(anchor)]
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self { socket, keep_receipt: false }
    }

    pub(crate) fn waive_receipt(&mut self) {
        // This fails only if the anchor has ended already.
        let _ = self.socket.write_all(&[wire::NO_RECEIPT]);
    }
}

impl Drop for Leash {
    fn drop(&mut self) {
        if !self.keep_receipt {
            self.waive_receipt();
        }
        let _ = self.socket.shutdown(Shutdown::Write);
    }
}

pub(crate) async fn launch(
    command: &Command,
    scope: Scope,
) -> Result<(Launched, Pipes), SpawnError> {
    let (pipes, stdio) = pipes().map_err(|error| command.error(error))?;
    let launched = match scope {
        #[cfg(anchor)]
        Scope::Contained => crate::anchor::launch(command, stdio).await?,
        #[cfg(not(anchor))]
        Scope::Contained => return Err(command.anchor_error(io::ErrorKind::Unsupported.into())),
        Scope::Observed => directly(command, stdio).map_err(|error| command.error(error))?,
    };
    Ok((launched, pipes))
}

fn pipes() -> io::Result<(Pipes, [OwnedFd; 3])> {
    let ((their_stdin, stdin), (stdout, their_stdout), (stderr, their_stderr)) =
        (io::pipe()?, io::pipe()?, io::pipe()?);
    let ours = Pipes {
        stdin: pipe::Sender::from_owned_fd(stdin.into())?,
        stdout: pipe::Receiver::from_owned_fd(stdout.into())?,
        stderr: pipe::Receiver::from_owned_fd(stderr.into())?,
    };
    Ok((ours, [their_stdin.into(), their_stdout.into(), their_stderr.into()]))
}

fn directly(command: &Command, [stdin, stdout, stderr]: [OwnedFd; 3]) -> io::Result<Launched> {
    let mut direct = command.to_std();
    direct.stdin(stdin).stdout(stdout).stderr(stderr);
    let (leader, root) = in_own_session(direct)?;
    Ok(Launched {
        identity: TreeIdentity { leader, anchor: None },
        root,
        events: None,
        leash: None,
    })
}

pub(crate) fn in_own_session(mut command: std::process::Command) -> io::Result<(ProcessId, Child)> {
    os::in_new_session(&mut command);
    let mut child = tokio::process::Command::from(command).spawn()?;
    match ProcessId::of(child.id().unwrap_or(0)) {
        Ok(id) => Ok((id, child)),
        Err(error) => {
            let _ = child.start_kill();
            Err(error)
        }
    }
}
