//! The file that tells a later process that this anchor ended childless.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::wire::{RECEIPT_LEN, SECRET_LEN};

/// Failing to write one costs a later process its `contained` proof and nothing else, so errors are not reported.
pub(crate) struct Receipt {
    path: PathBuf,
    secret: [u8; SECRET_LEN],
    reserved: Option<File>,
}

impl Receipt {
    /// Takes the disk space now, because the tree may fill the disk.
    pub(crate) fn reserve(path: PathBuf, secret: [u8; SECRET_LEN]) -> Self {
        Self { reserved: create(&path, &[0; RECEIPT_LEN]), path, secret }
    }

    /// Reveals the secret: to whoever has the file open and, if `keep`, at its path.
    pub(crate) fn sign(self, leader_status: i32, keep: bool) {
        let signed = [&self.secret[..], &leader_status.to_le_bytes()].concat();
        let written = self.reserved.as_ref().filter(|file| file.write_all_at(&signed, 0).is_ok());
        if !keep {
            self.discard();
        } else if !written.is_some_and(|file| is_at(file, &self.path)) {
            // The tree, or a cleaner of old files, removed or replaced it.
            self.discard();
            create(&self.path, &signed);
        }
    }

    pub(crate) fn discard(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Never opens what is already there, which could be a link planted by the tree.
fn create(path: &Path, content: &[u8]) -> Option<File> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path).ok()?;
    let _ = file.write_all(content);
    Some(file)
}

fn is_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), fs::symlink_metadata(path)) {
        (Ok(open), Ok(named)) => (open.dev(), open.ino()) == (named.dev(), named.ino()),
        _ => false,
    }
}
