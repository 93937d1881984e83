//! What a call of a team's tool costs, from the client's line to the server's.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::Stdio,
    time::Instant,
};

use serde_json::{Value, json};

use crate::{
    Result,
    meter::{median, millis},
    report::{row, table},
    rig::Rig,
};

const CALLS: usize = 15;

/// Through `collab mcp` beside a live coordinator. A worker runs the same server behind a socket.
pub(crate) fn calls() -> Result {
    let rig = Rig::new()?;
    fs::write(rig.sealed.project().join("plan.toml"), "id = 'bench'\n[team]\nhosts = ['codex']")?;
    let mut server = rig.collab(&["mcp", "--plan", "plan.toml"]);
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = server.stdin.take().zip(server.stdout.take()).ok_or("no pipes")?;
    let (mut replies, mut id) = (BufReader::new(output).lines(), 0);
    let mut request = |method: &str, params: Value| -> Result<f64> {
        id += 1;
        let line = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let began = Instant::now();
        input.write_all(format!("{line}\n").as_bytes())?;
        let reply: Value = serde_json::from_str(&replies.next().ok_or("the server ended")??)?;
        let has_failed = reply["result"].is_null() || reply["result"]["isError"] == true;
        if has_failed { Err(reply.to_string().into()) } else { Ok(millis(began.elapsed())) }
    };
    let client = json!({"name": "bench", "version": "1"});
    request(
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
    )?;
    let mut call = |name: &str, arguments| {
        request("tools/call", json!({"name": name, "arguments": arguments}))
    };

    // The others come after this one, so that no host starts while calls are timed.
    call("delegate", json!({"id": "held", "prompt": "@@hold held"}))?;
    while rig.sealed.model().requests().is_empty() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    table("A team's tool, with 16 delegates", &["Time"]);
    for tool in ["delegate", "status", "message", "cancel", "wait"] {
        let time = |number: usize| {
            let id = format!("d{number}");
            let arguments = match tool {
                "delegate" => json!({"id": id, "prompt": "Work.", "after": ["held"]}),
                "message" => json!({"to": id, "text": "News."}),
                "cancel" => json!({"id": id}),
                "wait" => json!({"ids": [id]}),
                _ => json!({}),
            };
            call(tool, arguments)
        };
        let times = (0..CALLS).map(time).collect::<Result<Vec<_>>>()?;
        row(&format!("`{tool}`"), &[], median(times), " ms", Some(10.0));
    }
    server.kill()?;
    Ok(server.wait().map(drop)?)
}
