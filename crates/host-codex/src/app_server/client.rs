//! Starting the server, and making requests of it.

use std::{sync::Arc, time::Duration};

use collab_core::Code;
use harness_session::host::{parse_line, version_numbers};
use proc_group::{Grace, StopProof, Tree};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::time::timeout;

use super::{Error, Events, Options, guard::Effect, protocol::Request, wire::Wire};
use crate::{Codex, versions::OLDEST_USABLE};

/// One `codex app-server` process. Dropping the last clone kills its process tree.
///
/// It remembers the threads that it started, resumed or forked. Only on those does it start, steer
/// or interrupt a turn, or say that one is running.
#[derive(Debug, Clone)]
pub struct Client {
    pub(super) wire: Arc<Wire>,
    pub(super) timeout: Duration,
}

impl Client {
    /// Starts a server with the binary, home and environment of `codex`, and shakes hands.
    ///
    /// The permissions of `codex` are for sessions: here, each thread's request names its own.
    pub async fn connect(codex: &Codex, options: Options) -> Result<(Self, Events), Error> {
        let (client, events) = Self::spawn(codex, options).await?;
        if let Err(error) = client.handshake().await {
            client.stop(Grace::none()).await;
            client.tree().identity().discard_receipt();
            return Err(error);
        }
        Ok((client, events))
    }

    pub(crate) async fn spawn(codex: &Codex, options: Options) -> Result<(Self, Events), Error> {
        let mut command = codex.command().map_err(Error::Start)?;
        command.arg("app-server").scope(options.scope);
        command.args(options.config.iter().flat_map(|config| ["-c", config]));
        if let Some(cwd) = &options.cwd {
            command.current_dir(cwd);
        }
        if options.keep_receipt {
            command.keep_receipt();
        }
        let tree =
            command.spawn().await.map_err(|error| Error::Start(codex.spawn_error(&error)))?;
        let timeout = options.timeout;
        let (wire, events) = Wire::open(tree, options)?;
        Ok((Self { wire, timeout }, events))
    }

    pub(crate) async fn handshake(&self) -> Result<(), Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Greeting {
            user_agent: String,
        }
        let params = json!({
            "clientInfo": {"name": "harness-collab", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {
                "experimentalApi": true,
                "optOutNotificationMethods": self.wire.options.muted,
            },
        });
        let Greeting { user_agent } = self.call("initialize", params).await?;
        // It reads `NAME/VERSION (SYSTEM) …`.
        let version = user_agent.split_once('/').and_then(|(_, rest)| rest.split(' ').next());
        let version = self.wire.version.get_or_init(|| version.unwrap_or_default().to_owned());
        if version_numbers(version) < version_numbers(OLDEST_USABLE) {
            let message = format!(
                "codex {version:?} is too old: {OLDEST_USABLE} is the oldest that is known to keep \
                 the ids of prompts; upgrade it"
            );
            return Err(Error::Start(collab_core::Error::new(Code::HostTooOld, message)));
        }
        self.wire.write(&json!({"method": "initialized"})).await
    }

    /// The server's version, such as `0.177.3`.
    pub fn version(&self) -> &str {
        self.wire.version.get().map_or("", String::as_str)
    }

    /// The server's process tree. Writing to it directly bypasses the client's checks.
    pub fn tree(&self) -> &Tree {
        &self.wire.tree
    }

    /// A handle to the same server whose calls wait this long.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { wire: self.wire.clone(), timeout }
    }

    /// From now on and for good, refuses every request that names a model, effort, summary, tier or
    /// personality, or that writes the configuration. Threads then run as they were opened.
    pub fn pin(&self) {
        self.wire.update(|ledger| ledger.pinned = true);
    }

    /// Sends a request and waits for its reply.
    ///
    /// One that the server turns down as overloaded is sent again, up to six times, with growing
    /// pauses. One that gets no reply is never sent again, and its late reply is ignored.
    pub async fn request<R: Request>(&self, request: R) -> Result<R::Response, Error> {
        let params = serde_json::to_value(request).map_err(|error| {
            Error::Protocol(format!("cannot write a {} request: {error}", R::METHOD))
        })?;
        self.call(R::METHOD, params).await
    }

    /// Like [`request`](Self::request), with the same checks, for any method.
    pub async fn request_raw(&self, method: &str, params: Value) -> Result<Value, Error> {
        self.call(method, if params.is_null() { json!({}) } else { params }).await
    }

    /// Stops the server and every process that it started. It may be repeated.
    pub async fn stop(&self, grace: Grace) -> StopProof {
        self.wire.tree.stop(grace).await
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.wire.ledger.borrow().exited.is_some() || self.wire.tree.exit().is_some()
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T, Error> {
        let effect = self.wire.update(|ledger| ledger.admit(method, &params))?;
        let mut admitted = Admitted { wire: &self.wire, effect };
        let message = json!({"method": method, "params": params});
        let awaited = || format!("a reply to {method}");
        let result = self.within(awaited, self.wire.exchange(method, message)).await;
        admitted.settle(Some(result.as_deref()));
        tracing::debug!(method, ok = result.is_ok(), "asked codex");
        parse_line(result?.get().as_bytes()).map_err(|error| {
            Error::Protocol(format!("cannot read codex's reply to {method}: {error}"))
        })
    }

    pub(super) async fn within<T>(
        &self,
        awaited: impl FnOnce() -> String,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let late = |_| Error::Timeout { awaited: awaited(), limit: self.timeout };
        timeout(self.timeout, work).await.map_err(late)?
    }
}

/// Settles a request's effect on the ledger, also when its caller gives up.
struct Admitted<'a> {
    wire: &'a Wire,
    effect: Option<Effect>,
}

impl Admitted<'_> {
    fn settle(&mut self, reply: Option<Result<&RawValue, &Error>>) {
        if let Some(effect) = self.effect.take() {
            self.wire.update(|ledger| ledger.settle(effect, reply));
        }
    }
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        self.settle(None);
    }
}
