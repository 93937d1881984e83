//! The system calls that the standard library lacks.

use std::ffi::{CStr, c_int, c_short, c_ulong, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::ptr;

pub(crate) const EINVAL: i32 = 22;
const ECHILD: i32 = 10;
const SIGKILL: c_int = 9;
const SIGALRM: c_int = 14;
const SIGCHLD: c_int = 17;
const SIGCONT: c_int = 18;
const SIG_IGN: usize = 1;
const SIG_BLOCK: c_int = 0;
const PR_SET_PDEATHSIG: c_int = 1;
const PR_SET_NAME: c_int = 15;
const PR_SET_CHILD_SUBREAPER: c_int = 36;
const WNOHANG: c_int = 1;
const WALL: c_int = 0x4000_0000;
const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
const SFD_NONBLOCK: c_int = 0o4000;
const SFD_CLOEXEC: c_int = 0o200_0000;
const POLLIN: c_short = 1;
const SIGINFO_LEN: usize = 128;

type SigSet = [u64; 16];
const ALL_SIGNALS: SigSet = [u64::MAX; 16];

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    revents: c_short,
}

#[repr(C)]
struct IoVec {
    base: *mut u8,
    len: usize,
}

#[repr(C)]
struct MsgHdr {
    name: *mut c_void,
    name_len: u32,
    iov: *mut IoVec,
    iov_len: usize,
    control: *mut Rights,
    control_len: usize,
    flags: c_int,
}

/// An `SCM_RIGHTS` message with three descriptors.
#[repr(C)]
struct Rights {
    len: usize,
    level: c_int,
    kind: c_int,
    fds: [c_int; 3],
}

unsafe extern "C" {
    safe fn setsid() -> c_int;
    safe fn getpgid(pid: c_int) -> c_int;
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn signal(signal: c_int, handler: usize) -> usize;
    fn sigprocmask(how: c_int, set: &SigSet, old: *mut SigSet) -> c_int;
    fn signalfd(fd: c_int, set: &SigSet, flags: c_int) -> c_int;
    fn poll(fds: *mut PollFd, count: c_ulong, timeout_ms: c_int) -> c_int;
    fn waitpid(pid: c_int, status: &mut c_int, options: c_int) -> c_int;
    fn recvmsg(fd: c_int, message: &mut MsgHdr, flags: c_int) -> isize;
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Leaves the owner's group and terminal, adopts orphans, and stops dying of signals.
pub(crate) fn become_anchor(name: &CStr) -> io::Result<()> {
    extern "C" fn swallow(_: c_int) {}

    check(setsid())?;
    // SAFETY: these options take one integer, or a C string that is copied during the call.
    unsafe {
        check(prctl(PR_SET_CHILD_SUBREAPER, 1 as c_ulong))?;
        check(prctl(PR_SET_NAME, name.as_ptr()))?;
        // Wakes an anchor that was frozen when its owner died. It is harmless when only a thread ended.
        check(prctl(PR_SET_PDEATHSIG, SIGCONT as c_ulong))?;
    }
    // Unlike a mask or SIG_IGN, a handler does not pass to the leader, which so inherits what the owner had.
    // SIGCHLD cannot stay ignored: the kernel would discard the leader's status.
    for number in 1..=64 {
        // SAFETY: the handler does nothing, and a signal that cannot be caught is merely refused.
        unsafe {
            if signal(number, swallow as *const () as usize) == SIG_IGN && number != SIGCHLD {
                signal(number, SIG_IGN);
            }
        }
    }
    Ok(())
}

pub(crate) fn receive_stdio(owner: &UnixStream) -> io::Result<[OwnedFd; 3]> {
    let mut byte = 0;
    let mut data = IoVec { base: &mut byte, len: 1 };
    let mut rights = Rights { len: 0, level: 0, kind: 0, fds: [-1; 3] };
    let mut message = MsgHdr {
        name: ptr::null_mut(),
        name_len: 0,
        iov: &mut data,
        iov_len: 1,
        control: &mut rights,
        control_len: size_of::<Rights>(),
        flags: 0,
    };
    // SAFETY: each pointer in the message is to a live local of the stated size.
    let received = unsafe { recvmsg(owner.as_raw_fd(), &mut message, MSG_CMSG_CLOEXEC) };
    if received != 1 || rights.fds.contains(&-1) {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // SAFETY: the kernel has just opened these descriptors for us.
    Ok(rights.fds.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }))
}

/// All signals, as data to be read.
pub(crate) struct Signals(File);

impl Signals {
    pub(crate) fn open() -> io::Result<Self> {
        // SAFETY: the set is as large as `sigset_t`, and the new descriptor has no other owner.
        Ok(Self(unsafe {
            File::from_raw_fd(check(signalfd(-1, &ALL_SIGNALS, SFD_NONBLOCK | SFD_CLOEXEC))?)
        }))
    }

    pub(crate) fn block_all() {
        // SAFETY: the set is as large as `sigset_t`, and the old one is not asked for.
        unsafe { sigprocmask(SIG_BLOCK, &ALL_SIGNALS, ptr::null_mut()) };
    }

    /// Takes the pending signals, and says whether one was SIGALRM: any process's way to have the tree killed.
    pub(crate) fn kill_requested(&self) -> bool {
        let mut pending = [0; 64 * SIGINFO_LEN];
        let len = (&self.0).read(&mut pending).unwrap_or(0);
        pending[..len].chunks(SIGINFO_LEN).any(|info| info.starts_with(&SIGALRM.to_ne_bytes()))
    }

    /// Waits for a signal or for the owner, and says whether the owner's socket can be read.
    pub(crate) fn wait(&self, owner: Option<&UnixStream>, timeout_ms: i32) -> bool {
        let mut fds = [self.0.as_raw_fd(), owner.map_or(-1, AsRawFd::as_raw_fd)].map(|fd| PollFd {
            fd,
            events: POLLIN,
            revents: 0,
        });
        // SAFETY: the array holds the two entries that are announced.
        unsafe { poll(fds.as_mut_ptr(), 2, timeout_ms) };
        fds[1].revents != 0
    }
}

pub(crate) enum Reaped {
    Child { pid: u32, status: i32 },
    NoneYet,
    Childless,
}

pub(crate) fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: the status is a live integer. WALL includes children cloned with an exit signal other than SIGCHLD.
    match check(unsafe { waitpid(-1, &mut status, WNOHANG | WALL) }) {
        Ok(pid @ 1..) => Reaped::Child { pid: pid.cast_unsigned(), status },
        Err(error) if error.raw_os_error() == Some(ECHILD) => Reaped::Childless,
        _ => Reaped::NoneYet,
    }
}

pub(crate) fn group_of(pid: u32) -> Option<u32> {
    u32::try_from(getpgid(pid.cast_signed())).ok()
}

pub(crate) fn kill_process(pid: u32) {
    if let Ok(pid @ 2..) = c_int::try_from(pid) {
        kill(pid, SIGKILL);
    }
}

pub(crate) fn kill_group(group: u32) {
    // To `kill`, 0 and -1 mean far more than one group.
    if let Ok(group @ 2..) = c_int::try_from(group) {
        kill(-group, SIGKILL);
    }
}
