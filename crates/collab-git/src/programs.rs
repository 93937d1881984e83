//! The programs that git's configuration names, and which of them our steps may run.
//!
//! A worktree shares the repository's configuration, so whoever works in it can name a filter or a
//! signer. A setting is judged when an owner first sees it, and that verdict is stored: it is the
//! user's only if none of the owner's worktrees was in use at the time.

use std::{collections::BTreeMap, ffi::OsStr, os::unix::ffi::OsStrExt};

use collab_core::{
    Digest,
    store::{Commit, Store, StoreError},
};

use crate::{
    Repository, Result,
    call::{Call, fields},
};

/// The keys that name a program which one of our steps could run.
const KEYS: &str = "^(filter\\..*|merge\\..*\\.driver|gpg\\..*(program|command)\
    |core\\.(sshcommand|askpass|gitproxy|alternaterefscommand)|credential\\..*helper\
    |remote\\..*\\.(uploadpack|receivepack|vcs))$";

/// The values of each such key.
#[derive(Debug, Clone, Default)]
pub(crate) struct Programs(BTreeMap<Vec<u8>, Vec<Vec<u8>>>);

impl Programs {
    pub(crate) async fn read(git: &Call) -> Result<Self> {
        let found = git.to("config -z --get-regexp").arg(KEYS).answer().await?;
        let mut programs = Self::default();
        for entry in fields(&found.unwrap_or_default()) {
            let mut parts = entry.splitn(2, |byte| *byte == b'\n');
            let key = parts.next().unwrap_or_default().to_vec();
            programs.0.entry(key).or_default().push(parts.next().unwrap_or(b"true").to_vec());
        }
        Ok(programs)
    }

    /// Has `git` run these programs, and no other that is configured now.
    pub(crate) async fn pin(&self, mut git: Call) -> Result<Call> {
        for (key, values) in Self::read(&git).await?.0 {
            let allowed = self.0.get(&key);
            if allowed != Some(&values) {
                let nothing = match key.rsplit(|byte| *byte == b'.').next() {
                    Some(b"driver" | b"required") => "false",
                    Some(b"sshcommand") => "ssh",
                    _ => "",
                };
                let key = OsStr::from_bytes(&key);
                git = git.set(key, nothing);
                for value in allowed.into_iter().flatten() {
                    git = git.set(key, OsStr::from_bytes(value));
                }
            }
        }
        Ok(git)
    }

    /// Those that `owner` trusts. One that it has not seen before gets the verdict `is_trusted`.
    pub(crate) async fn judged(
        &self,
        store: &dyn Store,
        repository: &Repository,
        owner: &str,
        is_trusted: bool,
    ) -> Result<Self> {
        let (place, mut trusted) = (repository.digest(&[owner]), Self::default());
        for (key, values) in &self.0 {
            // A value may hold a secret, so only its digest is stored.
            let setting = Digest::of_parts([key].into_iter().chain(values).map(Vec::as_slice));
            let name = format!("programs/{place}/{setting}");
            let verdict = loop {
                if let Some(verdict) = store.key(&name).await? {
                    break verdict;
                }
                match Commit::new().key(&name, is_trusted.to_string()).apply(store).await {
                    Ok(()) | Err(StoreError::KeyTaken(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            };
            trusted.0.extend((verdict == "true").then(|| (key.clone(), values.clone())));
        }
        Ok(trusted)
    }
}
