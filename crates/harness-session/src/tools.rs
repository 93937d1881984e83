//! Tools that a worker serves to its own agent.
//!
//! The host starts a relay as an MCP server, and the relay only passes bytes to the worker's socket.
//! The worker takes a connection only from its host's process tree. So there is no token to steal,
//! and the agent never learns where the store is.

use std::{collections::BTreeMap, io, sync::Arc};

use async_trait::async_trait;
use collab_core::{Code, CommandId, Error, SessionId};
use proc_group::{ProcessId, TreeIdentity};
use tokio::{
    io::{AsyncRead, AsyncWrite, copy},
    net::{UnixListener, UnixStream},
    task::JoinSet,
};

use crate::host::McpServer;

/// A host may start one server for each of its subagents.
const MAX_CONNECTIONS: usize = 32;
/// Longer than any call waits, whatever limit the user has set for other servers.
const CALL_LIMIT_MS: u64 = 120_000;

/// What a [`Worker`](crate::Worker) serves to sessions that have [tools](crate::Settings::tools).
#[async_trait]
pub trait Tools: Send + Sync + 'static {
    /// A program and its arguments. Given one more argument, it passes that to [`relay`].
    fn relay(&self) -> (String, Vec<String>);

    /// Speaks MCP with the session's agent until it hangs up. `grant` is from the session's settings.
    async fn serve(&self, session: SessionId, grant: &str, connection: UnixStream);
}

/// Connects a host, on `input` and `output`, with the worker that gave it `socket`.
pub async fn relay(
    socket: &str,
    mut input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (mut replies, mut calls) = UnixStream::connect(address(socket)).await?.into_split();
    tokio::select! {
        copied = copy(&mut input, &mut calls) => copied.map(drop),
        copied = copy(&mut replies, &mut output) => copied.map(drop),
    }
}

/// On Linux it is no file, so a killed worker leaves nothing behind.
fn address(socket: &str) -> String {
    format!("{}collab-{socket}", if cfg!(target_os = "linux") { "\0" } else { "/tmp/" })
}

pub(crate) struct Socket {
    name: String,
    listener: UnixListener,
    tools: Arc<dyn Tools>,
}

impl Socket {
    pub(crate) fn bind(tools: Option<&Arc<dyn Tools>>) -> Result<Self, Error> {
        let lacking = || Error::new(Code::Unsupported, "the session's worker serves no tools");
        let (tools, name) = (tools.cloned().ok_or_else(lacking)?, CommandId::random().to_string());
        let listener = UnixListener::bind(address(&name))
            .map_err(|error| Error::caused(Code::Io, "cannot listen for tool calls", error))?;
        Ok(Self { name, listener, tools })
    }

    pub(crate) fn server(&self) -> McpServer {
        let (program, mut args) = self.tools.relay();
        args.push(self.name.clone());
        McpServer {
            transport: Some("stdio".to_owned()),
            command: Some(program),
            args,
            env: BTreeMap::new(),
            url: None,
            headers: BTreeMap::new(),
            timeout: Some(CALL_LIMIT_MS),
            other: serde_json::Map::new(),
        }
    }

    pub(crate) async fn serve(self, session: SessionId, grant: String, tree: TreeIdentity) {
        let mut connections = JoinSet::new();
        while let Ok((connection, _)) = self.listener.accept().await {
            while connections.try_join_next().is_some() {}
            let peer = || ProcessId::of(connection.peer_cred().ok()?.pid()?.try_into().ok()?).ok();
            if connections.len() < MAX_CONNECTIONS && peer().is_some_and(|it| tree.contains(&it)) {
                let (tools, grant) = (Arc::clone(&self.tools), grant.clone());
                connections.spawn(async move { tools.serve(session, &grant, connection).await });
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl Drop for Socket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(address(&self.name));
    }
}
