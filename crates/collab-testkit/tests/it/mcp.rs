//! The MCP server, under the real hosts and over bare stdio.

use std::process::Stdio;

use collab_testkit::{HANG_GUARD, McpServer, Sealed, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::headless::{Host, on_both_hosts};

on_both_hosts!(a_host_calls_echo, a_headless_host_turns_down_ask);

async fn call(host: Host, server: &McpServer, tool_and_input: &str) -> String {
    let options = match host {
        Host::Claude => {
            [format!("--mcp-config={}", server.config("kit")), "--allowedTools=mcp__kit".to_owned()]
        }
        Host::Codex => {
            let (command, args) = (server.command(), json!(server.args()));
            let settings = "required=true,default_tools_approval_mode='approve'";
            [
                "-c".to_owned(),
                format!("mcp_servers.kit={{command='{command}',args={args},{settings}}}"),
            ]
        }
    };
    let prompt = format!("@@tool mcp__kit__{tool_and_input}");
    host.run(&Sealed::new(), &[&options[0], &options[1]], &prompt).await.answer().to_owned()
}

async fn a_host_calls_echo(host: Host) {
    let server = McpServer::start();
    let answer = call(host, &server, r#"echo {"text":"hi"}"#).await;
    assert!(answer.contains("echo: hi"), "{answer}");
    assert_eq!(server.calls(), [("echo".to_owned(), json!({"text": "hi"}))]);
}

async fn a_headless_host_turns_down_ask(host: Host) {
    let answer = call(host, &McpServer::start(), "ask").await;
    assert!(answer.contains("cancel") || answer.contains("decline"), "{answer}");
}

fn spawn(sealed: &Sealed, server: &McpServer) -> Child {
    let mut command = Command::from(sealed.command(server.command()));
    command.args(server.args()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
}

async fn exchange(child: &mut Child, message: Value) -> Value {
    child.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).await.unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    serde_json::from_str(&timeout(HANG_GUARD, lines.next_line()).await.unwrap().unwrap().unwrap())
        .unwrap()
}

#[tokio::test]
async fn ask_returns_the_answer_and_the_process_ends_at_eof() {
    let (sealed, server) = (Sealed::new(), McpServer::start());
    let mut child = spawn(&sealed, &server);
    let params = json!({"name": "ask", "arguments": {"message": "Colour?"}});
    let question =
        exchange(&mut child, json!({"id": 7, "method": "tools/call", "params": params})).await;
    assert_eq!(
        (&question["method"], &question["params"]["message"]),
        (&json!("elicitation/create"), &json!("Colour?"))
    );

    let answer =
        json!({"id": question["id"], "result": {"action": "accept", "content": {"answer": "red"}}});
    let result = exchange(&mut child, answer).await;
    assert_eq!(
        (&result["id"], &result["result"]["content"][0]["text"]),
        (&json!(7), &json!("accept: red"))
    );

    timeout(HANG_GUARD, child.wait()).await.unwrap().unwrap();
    eventually("the relay to end", || sealed.processes().is_empty()).await;
}

#[tokio::test]
async fn ignoring_eof_it_lives_until_the_server_is_dropped() {
    let (sealed, server) = (Sealed::new(), McpServer::start().ignoring_eof());
    let mut child = spawn(&sealed, &server);
    exchange(&mut child, json!({"id": 1, "method": "ping"})).await;
    eventually("the shell and both directions of the relay", || sealed.processes().len() == 3)
        .await;

    drop(child.stdin.take());
    eventually("only the reading half to end", || sealed.processes().len() == 2).await;
    assert!(child.try_wait().unwrap().is_none());

    drop(server);
    eventually("the rest to end", || sealed.processes().is_empty()).await;
}
