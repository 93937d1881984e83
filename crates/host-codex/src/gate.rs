//! Applying the user's declines to what Codex would do without asking.
//!
//! Codex runs a hook before each tool call. Ours passes the call to this process, over loopback,
//! and blocks it if a reason comes back or if nobody answers. All that another process can learn
//! there is whether a call would be declined.

use std::{path::PathBuf, sync::Arc, time::Duration};

use collab_core::{Code, Error};
use harness_session::{Approvals, Declines, ReviewKind, Subject, host::parse_line};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};

use crate::app_server::Client;

const MOST_BYTES: u64 = 64 * 1024 * 1024;
const MOST_CALLS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(30);
const PASS: &str = "pass";
/// How a patch names the files that it touches.
const FILE_MARKS: [&str; 4] =
    ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

/// It answers for as long as it lives.
#[derive(Debug)]
pub(crate) struct Gate {
    hook: String,
    rule: String,
    _listener: JoinSet<()>,
}

struct Policy {
    declines: Declines,
    cwd: PathBuf,
    approvals: Approvals,
}

#[derive(Deserialize)]
struct Call {
    tool_name: String,
    #[serde(default)]
    tool_input: Value,
}

impl Gate {
    pub(crate) async fn open(
        declines: Declines,
        cwd: PathBuf,
        approvals: Approvals,
    ) -> Result<Self, Error> {
        let failed = |error| Error::caused(Code::Io, "cannot listen for codex's tool calls", error);
        let listener = TcpListener::bind("127.0.0.1:0").await.map_err(failed)?;
        let port = listener.local_addr().map_err(failed)?.port();
        let hook = format!(
            r#"bash --norc -c 'why="The rules cannot be asked."; {{ {{ cat; echo; }} >&3; read -r why <&3; }} 3<>/dev/tcp/127.0.0.1/{port}; [ "$why" = {PASS} ] || {{ echo "${{why:-No answer.}}" >&2; exit 2; }}' || exit 2"#
        );
        let (rule, mut _listener) = (declines.first().unwrap_or_default(), JoinSet::new());
        _listener.spawn(serve(listener, Arc::new(Policy { declines, cwd, approvals })));
        Ok(Self { hook, rule, _listener })
    }

    /// The override of `config.toml` that adds the hook.
    pub(crate) fn config(&self) -> String {
        format!(r#"hooks.PreToolUse=[{{hooks=[{{type="command",command={}}}]}}]"#, json!(self.hook))
    }

    /// The `hooks.state` under which Codex runs the hook, and no other that is not trusted yet.
    pub(crate) async fn trust(&self, client: &Client) -> Result<Value, Error> {
        let listed = client.request_raw("hooks/list", json!({})).await?;
        let mut hooks = listed["data"][0]["hooks"].as_array().into_iter().flatten();
        let ours =
            hooks.find(|hook| hook["command"] == self.hook && hook["source"] == "sessionFlags");
        let state = ours.and_then(|hook| {
            Some(json!({hook["key"].as_str()?: {"enabled": true, "trusted_hash": hook["currentHash"]}}))
        });
        state.ok_or_else(|| {
            let message = format!("codex runs no hooks here, so it cannot keep to {:?}", self.rule);
            Error::new(Code::Unsupported, message)
        })
    }
}

async fn serve(listener: TcpListener, policy: Arc<Policy>) {
    let mut calls = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while calls.try_join_next().is_some() {}
        if calls.len() >= MOST_CALLS {
            calls.join_next().await;
        }
        calls.spawn(timeout(PATIENCE, answer(stream, Arc::clone(&policy))));
    }
}

async fn answer(mut stream: TcpStream, policy: Arc<Policy>) -> std::io::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&mut stream).take(MOST_BYTES)).read_until(b'\n', &mut line).await?;
    let Call { tool_name, tool_input } = parse_line(&line)?;
    let input = tool_input["command"].as_str();
    let mut subject = Subject::new(ReviewKind::Tool, "", []);
    subject.command = input.filter(|_| tool_name == "Bash").map(str::to_owned);
    // A patch can also come as the input of a shell command.
    let lines = input.into_iter().flat_map(str::lines);
    let files =
        lines.filter_map(|line| FILE_MARKS.iter().find_map(|mark| line.trim().strip_prefix(mark)));
    subject.paths = files.map(|file| file.trim().into()).collect();
    subject.tool = Some(tool_name);
    subject.resolve_paths(&policy.cwd).await;

    let rule = policy.declines.against(&subject, &policy.cwd, policy.approvals);
    let reply = rule.map_or(PASS.to_owned(), |rule| Declines::reason(&rule));
    stream.write_all(format!("{}\n", reply.replace('\n', " ")).as_bytes()).await
}
