//! A small MCP server for hosts to start.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::loopback::Loopback;

/// An MCP server on stdio, for any crate's tests.
///
/// A host starts [`command`](Self::command) with [`args`](Self::args), as often as it likes. That is a real child
/// process, a `bash` that relays its stdio to this value over loopback, so no binary has to be built or found.
///
/// | Tool | Input | Result |
/// |---|---|---|
/// | `echo` | `{"text": TEXT}` | `echo: TEXT` |
/// | `ask` | `{"message": TEXT}` | sends an elicitation for the string `answer`; then `ACTION`, or `ACTION: ANSWER` |
///
/// With the server configured as `kit`, the directive `@@tool mcp__kit__echo {"text":"hi"}` calls it on either host.
#[derive(Debug)]
pub struct McpServer {
    server: Loopback,
    calls: Arc<Mutex<Vec<(String, Value)>>>,
    ignore_eof: bool,
}

impl McpServer {
    /// Starts serving, until dropped.
    ///
    /// # Panics
    ///
    /// If the system gives it no port or no thread.
    pub fn start() -> Self {
        let calls = Arc::default();
        let shared = Arc::clone(&calls);
        let server =
            Loopback::serve("mcp-server", move |stream| serve(stream, Arc::clone(&shared)))
                .expect("cannot start the MCP server");
        Self { server, calls, ignore_eof: false }
    }

    /// Makes the child process outlive the end of its input, as careless servers do. It still ends with this value.
    #[must_use]
    pub fn ignoring_eof(self) -> Self {
        Self { ignore_eof: true, ..self }
    }

    /// The program for the host to start.
    pub fn command(&self) -> &'static str {
        "bash"
    }

    /// The arguments of [`command`](Self::command). The last is `collab-testkit-mcp`, to know the process by.
    pub fn args(&self) -> Vec<String> {
        let port = self.server.address().port();
        let at_eof = if self.ignore_eof { "wait" } else { "kill $!" };
        let relay =
            format!("exec 3<>/dev/tcp/127.0.0.1/{port} || exit; cat <&3 & cat >&3; {at_eof}");
        vec!["--norc".to_owned(), "-c".to_owned(), relay, "collab-testkit-mcp".to_owned()]
    }

    /// `{"mcpServers": {NAME: {"command": …, "args": …}}}`, as Claude Code's `--mcp-config` takes it.
    pub fn config(&self, name: &str) -> Value {
        json!({"mcpServers": {name: {"command": self.command(), "args": self.args()}}})
    }

    /// The name and input of each tool call so far, oldest first.
    pub fn calls(&self) -> Vec<(String, Value)> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

async fn serve(stream: TcpStream, calls: Arc<Mutex<Vec<(String, Value)>>>) -> io::Result<()> {
    let (reader, mut writer) = stream.into_split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(line) = lines.next_line().await? {
        let message: Value = serde_json::from_str(&line)?;
        if message["method"] == "tools/call" {
            let params = &message["params"];
            let call = (
                params["name"].as_str().unwrap_or_default().to_owned(),
                params["arguments"].clone(),
            );
            calls.lock().unwrap_or_else(PoisonError::into_inner).push(call);
        }
        if let Some(mut reply) = reply(&message) {
            reply["jsonrpc"] = "2.0".into();
            writer.write_all(format!("{reply}\n").as_bytes()).await?;
        }
    }
    Ok(())
}

fn reply(message: &Value) -> Option<Value> {
    let (id, params) = (message.get("id")?, &message["params"]);
    let Some(method) = message["method"].as_str() else { return finish_ask(message) };
    let argument = |name: &str| params["arguments"][name].as_str();
    let result = match (method, params["name"].as_str()) {
        ("initialize", _) => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "collab-testkit", "version": env!("CARGO_PKG_VERSION")},
        }),
        ("ping", _) => json!({}),
        ("tools/list", _) => json!({"tools": [
            {"name": "echo", "description": "Repeats the text", "inputSchema": one_string("text")},
            {"name": "ask", "description": "Asks the user", "inputSchema": one_string("message")},
        ]}),
        ("tools/call", Some("echo")) => {
            text(&format!("echo: {}", argument("text").unwrap_or_default()))
        }
        // The elicitation's id holds the call's, so there is nothing to remember.
        ("tools/call", Some("ask")) => {
            let question = argument("message").unwrap_or("What is your answer?");
            let params = json!({"message": question, "requestedSchema": one_string("answer")});
            return Some(
                json!({"id": format!("ask:{id}"), "method": "elicitation/create", "params": params}),
            );
        }
        ("tools/call", _) => {
            return Some(json!({"id": id, "error": {"code": -32602, "message": "unknown tool"}}));
        }
        _ => {
            return Some(json!({"id": id, "error": {"code": -32601, "message": "unknown method"}}));
        }
    };
    Some(json!({"id": id, "result": result}))
}

fn finish_ask(response: &Value) -> Option<Value> {
    let call: Value = serde_json::from_str(response["id"].as_str()?.strip_prefix("ask:")?).ok()?;
    let action = response["result"]["action"].as_str().unwrap_or("error");
    let outcome = match response["result"]["content"]["answer"].as_str() {
        Some(answer) => format!("{action}: {answer}"),
        None => action.to_owned(),
    };
    Some(json!({"id": call, "result": text(&outcome)}))
}

fn one_string(name: &str) -> Value {
    json!({"type": "object", "properties": {name: {"type": "string"}}})
}

fn text(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}
