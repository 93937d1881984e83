//! The floor: a client that blocks on the host's pipe, parses each line into a `Value`, and keeps no
//! journal. The host offers the model the same tools as under a session, but Claude Code is not
//! made to save each prompt before it acts: that is a cost of recovery.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use crate::Result;

pub(crate) struct Bare {
    host: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    line: Vec<u8>,
    protocol: Protocol,
}

/// With the id of the conversation.
enum Protocol {
    Claude,
    Codex(Value),
    Acp(Value),
}

impl Bare {
    pub(crate) fn start(host: &str) -> Result<Self> {
        match crate::acp::AGENTS.iter().find(|(name, _)| *name == host) {
            Some((name, argument)) => Self::acp(Command::new(name).arg(argument)),
            None if host == "claude" => Self::claude(),
            None => Self::codex(),
        }
    }

    fn acp(command: &mut Command) -> Result<Self> {
        let mut bare = Self::spawn(command)?;
        // From here on, each line names its version of JSON-RPC.
        bare.protocol = Protocol::Acp(Value::Null);
        bare.call("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}}))?;
        let place = json!({"cwd": std::env::current_dir()?, "mcpServers": []});
        bare.protocol = Protocol::Acp(bare.call("session/new", place)?["sessionId"].take());
        Ok(bare)
    }

    fn claude() -> Result<Self> {
        let mut command = Command::new("claude");
        command.args(["--print", "--input-format=stream-json", "--output-format=stream-json"]);
        command.args(["--verbose", "--include-partial-messages", "--permission-prompt-tool=stdio"]);
        command.args(["--permission-mode=default", "--disallowedTools=ScheduleWakeup"]);
        for work in ["BACKGROUND_TASKS", "CRON", "WORKFLOWS"] {
            command.env(format!("CLAUDE_CODE_DISABLE_{work}"), "1");
        }
        let mut bare = Self::spawn(&mut command)?;
        let request = json!({"subtype": "initialize"});
        bare.write(json!({"type": "control_request", "request_id": "0", "request": request}))?;
        while bare.read()?["type"] != "control_response" {}
        Ok(bare)
    }

    fn codex() -> Result<Self> {
        let mut bare = Self::spawn(Command::new("codex").arg("app-server"))?;
        bare.call("initialize", json!({"clientInfo": {"name": "bare", "version": "0"}}))?;
        bare.write(json!({"method": "initialized"}))?;
        let settings = json!({
            "sandbox": "workspace-write",
            "approvalPolicy": "untrusted",
            "config": {"features.goals": false, "agents.enabled": false},
        });
        bare.protocol =
            Protocol::Codex(bare.call("thread/start", settings)?["thread"]["id"].take());
        Ok(bare)
    }

    fn spawn(command: &mut Command) -> Result<Self> {
        let mut host =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (input, output) = host.stdin.take().zip(host.stdout.take()).ok_or("no pipes")?;
        let output = BufReader::with_capacity(64 * 1024, output);
        Ok(Self { host, input, output, line: Vec::new(), protocol: Protocol::Claude })
    }

    /// Runs a turn, and gives the bytes of text in its deltas.
    pub(crate) fn turn(&mut self, prompt: &str) -> Result<usize> {
        self.write(match &self.protocol {
            Protocol::Acp(session) => {
                let params =
                    json!({"sessionId": session, "prompt": [{"type": "text", "text": prompt}]});
                json!({"id": 1, "method": "session/prompt", "params": params})
            }
            Protocol::Claude => {
                json!({"type": "user", "message": {"role": "user", "content": prompt}})
            }
            Protocol::Codex(thread) => {
                let params =
                    json!({"threadId": thread, "input": [{"type": "text", "text": prompt}]});
                json!({"id": 1, "method": "turn/start", "params": params})
            }
        })?;
        let mut bytes = 0;
        loop {
            let line = self.read()?;
            let (delta, ends) = match self.protocol {
                Protocol::Acp(_) => {
                    (&line["params"]["update"]["content"]["text"], line["result"].is_object())
                }
                Protocol::Claude => (&line["event"]["delta"]["text"], line["type"] == "result"),
                Protocol::Codex(_) => {
                    (&line["params"]["delta"], line["method"] == "turn/completed")
                }
            };
            bytes += delta.as_str().map_or(0, str::len);
            if ends {
                return Ok(bytes);
            }
        }
    }

    /// Closes the host's input, and waits for it to exit.
    pub(crate) fn close(self) -> Result {
        let Self { mut host, input, .. } = self;
        drop(input);
        Ok(host.wait().map(drop)?)
    }

    fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.write(json!({"id": 0, "method": method, "params": params}))?;
        loop {
            let mut line = self.read()?;
            if line["id"] == 0 {
                let result = line.get_mut("result").map(Value::take);
                return Ok(result.ok_or_else(|| format!("{method} failed: {line}"))?);
            }
        }
    }

    fn write(&mut self, mut line: Value) -> Result {
        if let Protocol::Acp(_) = self.protocol {
            line["jsonrpc"] = "2.0".into();
        }
        Ok(self.input.write_all(format!("{line}\n").as_bytes())?)
    }

    fn read(&mut self) -> Result<Value> {
        self.line.clear();
        self.output.read_until(b'\n', &mut self.line)?;
        Ok(serde_json::from_slice(&self.line)?)
    }
}
