//! Reading the receipt that an anchor leaves once it is childless.
//!
//! The anchor holds a secret in memory and writes it out last. An identity holds only the secret's hash, so a tree that
//! can read the identity and write the receipt's folder still cannot forge one.

use std::fs::{self, File};
use std::{os::unix::fs::FileExt, path::PathBuf};

use rustix::fs::{Mode, OFlags};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Exit;
use crate::wire::{RECEIPT_LEN, SECRET_LEN};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Receipt {
    folder: PathBuf,
    digest: String,
}

impl Receipt {
    /// A place for a new receipt, and the secret that will make it valid.
    #[cfg(anchor)]
    pub(crate) fn new() -> (Self, [u8; SECRET_LEN]) {
        let mut secret = [0; SECRET_LEN];
        for half in secret.chunks_mut(16) {
            half.copy_from_slice(uuid::Uuid::new_v4().as_bytes());
        }
        (Self { folder: folder(), digest: digest(&secret) }, secret)
    }

    pub(crate) fn path(&self) -> PathBuf {
        // Whatever a stored identity holds, the name stays that of a receipt.
        let name: String = self.digest.chars().filter(char::is_ascii_hexdigit).take(32).collect();
        self.folder.join(format!("proc-group-{name}.receipt"))
    }

    /// Follows no link, and does not wait on a FIFO put in the receipt's place.
    pub(crate) fn open(&self) -> Option<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::open(self.path(), flags, Mode::empty()).ok().map(File::from)
    }

    /// The leader's exit, if the anchor signed this file.
    pub(crate) fn verify(&self, file: &File) -> Option<Exit> {
        let mut content = [0; RECEIPT_LEN];
        file.read_exact_at(&mut content, 0).ok()?;
        let (secret, status) = content.split_at(SECRET_LEN);
        let exit = Exit::from_wait_status(i32::from_le_bytes(status.try_into().ok()?));
        (digest(secret) == self.digest).then_some(exit)
    }

    pub(crate) fn discard(&self) {
        let _ = fs::remove_file(self.path());
    }
}

/// A folder that outlasts the owner. A job's `TMPDIR` often ends with the job, so it comes last.
#[cfg(anchor)]
fn folder() -> PathBuf {
    use std::{env, os::unix::fs::DirBuilderExt};

    // An identity must serialise, and mean the same in any working directory.
    let fits = |folder: &PathBuf| folder.is_absolute() && folder.to_str().is_some();
    let named = |variable| env::var_os(variable).map(PathBuf::from).filter(fits);
    let state = named("XDG_STATE_HOME").or_else(|| Some(named("HOME")?.join(".local/state")));
    let is_usable = |folder: &PathBuf| {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
            && rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok()
    };
    let lasting = state.map(|state| state.join("proc-group")).filter(is_usable);
    lasting.or(Some(env::temp_dir()).filter(fits)).unwrap_or_else(|| "/tmp".into())
}

fn digest(secret: &[u8]) -> String {
    hex::encode(Sha256::digest(secret))
}
