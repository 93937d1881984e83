//! What an owner and its anchor say to each other. Both programs are compiled from this file.
//!
//! The owner sends one byte that carries the leader's three standard streams, then a [`Request`]. The anchor answers
//! with [`Event`]s. When the owner's end closes, the anchor kills the tree.
#![allow(dead_code, reason = "each side uses its own half")]

use std::ffi::{CStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// The anchor's name in the process table.
pub(crate) const ANCHOR_NAME: &CStr = c"proc-anchor";

/// Sent by an owner that wants no receipt left behind.
pub(crate) const NO_RECEIPT: u8 = b'N';

pub(crate) const SECRET_LEN: usize = 32;

/// A receipt is the secret, then the leader's wait status.
pub(crate) const RECEIPT_LEN: usize = SECRET_LEN + 4;

/// What to run, and how to sign off.
pub(crate) struct Request {
    pub(crate) secret: [u8; SECRET_LEN],
    pub(crate) receipt: OsString,
    pub(crate) program: OsString,
    pub(crate) args: Vec<OsString>,
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) dir: Option<OsString>,
}

impl Request {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = self.secret.to_vec();
        put_list(&mut out, &[&self.receipt, &self.program]);
        put_list(&mut out, &self.args.iter().collect::<Vec<_>>());
        put_list(&mut out, &self.env.iter().map(|(name, _)| name).collect::<Vec<_>>());
        put_list(&mut out, &self.env.iter().map(|(_, value)| value).collect::<Vec<_>>());
        put_list(&mut out, &self.dir.iter().collect::<Vec<_>>());
        out
    }

    pub(crate) fn decode(from: &mut impl Read) -> io::Result<Self> {
        let secret = get(from)?;
        let [receipt, program] =
            get_list(from)?.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
        let args = get_list(from)?;
        let env = get_list(from)?.into_iter().zip(get_list(from)?).collect();
        let dir = get_list(from)?.pop();
        Ok(Self { secret, receipt, program, args, env, dir })
    }
}

fn put_list(out: &mut Vec<u8>, items: &[&OsString]) {
    out.extend(items.len().to_ne_bytes());
    for item in items {
        out.extend(item.len().to_ne_bytes());
        out.extend_from_slice(item.as_bytes());
    }
}

fn get_list(from: &mut impl Read) -> io::Result<Vec<OsString>> {
    (0..usize::from_ne_bytes(get(from)?))
        .map(|_| {
            let mut item = vec![0; usize::from_ne_bytes(get(from)?)];
            from.read_exact(&mut item)?;
            Ok(OsString::from_vec(item))
        })
        .collect()
}

fn get<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// News from the anchor. It sends three at most, so a frozen owner never blocks it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Event {
    /// The start time is read by the anchor, the only one that can do so before the leader is reaped.
    Started {
        pid: u32,
        start: u64,
    },
    SpawnFailed {
        errno: i32,
    },
    LeaderExited {
        status: i32,
    },
    /// No descendant is left, and the receipt is written.
    Childless,
}

impl Event {
    pub(crate) const LEN: usize = 16;

    pub(crate) fn encode(self) -> [u8; Self::LEN] {
        let (tag, small, large): (u32, u32, u64) = match self {
            Self::Started { pid, start } => (1, pid, start),
            Self::SpawnFailed { errno } => (2, errno.cast_unsigned(), 0),
            Self::LeaderExited { status } => (3, status.cast_unsigned(), 0),
            Self::Childless => (4, 0, 0),
        };
        (u128::from(tag) << 96 | u128::from(small) << 64 | u128::from(large)).to_ne_bytes()
    }

    pub(crate) fn decode(bytes: [u8; Self::LEN]) -> Option<Self> {
        let packed = u128::from_ne_bytes(bytes);
        let small = (packed >> 64) as u32;
        match packed >> 96 {
            1 => Some(Self::Started { pid: small, start: packed as u64 }),
            2 => Some(Self::SpawnFailed { errno: small.cast_signed() }),
            3 => Some(Self::LeaderExited { status: small.cast_signed() }),
            4 => Some(Self::Childless),
            _ => None,
        }
    }
}
