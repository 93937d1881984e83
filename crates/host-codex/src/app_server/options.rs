//! How a client is started.

use std::{path::PathBuf, time::Duration};

use proc_group::Scope;

/// The choices of one [`Client`](super::Client).
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    pub(super) cwd: Option<PathBuf>,
    pub(super) timeout: Duration,
    pub(super) one_thread: bool,
    pub(super) muted: Vec<String>,
    pub(super) scope: Scope,
    pub(super) keep_receipt: bool,
    /// Overrides of `config.toml` for the whole server, each `KEY=VALUE`.
    pub(crate) config: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cwd: None,
            timeout: Duration::from_secs(60),
            one_thread: false,
            muted: Vec::new(),
            scope: Scope::best(),
            keep_receipt: false,
            config: Vec::new(),
        }
    }
}

impl Options {
    /// A server in this process's directory, with any number of threads and 60 s for each reply.
    pub fn new() -> Self {
        Self::default()
    }

    /// The server's directory, where a thread that names none works.
    pub fn cwd(self, cwd: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(cwd.into()), ..self }
    }

    /// How long a request waits for its reply.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Admits exactly one thread, so that stopping the server's tree stops no other work.
    pub fn one_thread(self) -> Self {
        Self { one_thread: true, ..self }
    }

    /// Asks the server not to send these notifications. `turn/started`, `turn/completed` and
    /// `serverRequest/resolved` come regardless, because the client follows them.
    pub fn mute(mut self, methods: impl IntoIterator<Item = impl Into<String>>) -> Self {
        const NEEDED: [&str; 3] = ["turn/started", "turn/completed", "serverRequest/resolved"];
        let methods = methods.into_iter().map(Into::<String>::into);
        self.muted.extend(methods.filter(|method| !NEEDED.contains(&method.as_str())));
        self
    }

    /// How the server's processes are held. The default is the best that the platform has.
    pub fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// Lets a later process prove the tree's stop: see [`proc_group::Command::keep_receipt`].
    pub fn keep_receipt(self) -> Self {
        Self { keep_receipt: true, ..self }
    }
}
