//! The vendors' own SDKs as [`Piped`](crate::client::Piped) clients of the pinned hosts: Anthropic's
//! for TypeScript and OpenAI's for Python. They need `npm`, and `python3` with `pip`.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{Result, rig::Rig};

const CLAUDE_SDK: &str = "@anthropic-ai/claude-agent-sdk@0.3.358";
const CODEX_SDK: &str = "openai-codex==0.167.0";
/// What that needs, less its own copy of Codex.
const CODEX_SDK_NEEDS: [&str; 2] = ["pydantic>=2.12", "packaging>=26.2"];

const CLAUDE_CLIENT: &str = r#"
import { createInterface } from "node:readline";
const [sdk, pathToClaudeCodeExecutable] = process.argv.slice(1);
const { query } = await import(sdk);
async function* prompts() {
  for await (const content of createInterface({ input: process.stdin }))
    yield { type: "user", message: { role: "user", content }, parent_tool_use_id: null };
}
const systemPrompt = { type: "preset", preset: "claude_code" };
const options = { pathToClaudeCodeExecutable, systemPrompt, includePartialMessages: true };
let bytes = 0;
for await (const message of query({ prompt: prompts(), options })) {
  bytes += message.event?.delta?.text?.length ?? 0;
  if (message.type === "result") { console.log(bytes); bytes = 0; }
}
"#;

const CODEX_CLIENT: &str = r#"
import sys
from openai_codex import Codex, CodexConfig
with Codex(CodexConfig(codex_bin=sys.argv[1])) as codex:
    thread = codex.thread_start()
    for prompt in sys.stdin:
        events = thread.turn(prompt.strip()).stream()
        print(sum(len(e.payload.delta) for e in events if e.method == "item/agentMessage/delta"), flush=True)
"#;

pub(crate) struct Sdks {
    folder: PathBuf,
    /// By its real path, since the seal has another `PATH`.
    python: PathBuf,
}

impl Sdks {
    /// Installs them in Cargo's target directory, and runs none of their install scripts.
    pub(crate) fn install() -> Result<Self> {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sdks");
        let quietly = ["--ignore-scripts", "--omit=optional", "--no-audit", "--no-fund"];
        run(Command::new("npm")
            .args(["install", CLAUDE_SDK, "--prefix"])
            .arg(&folder)
            .args(quietly))?;
        for packages in [["--no-deps", CODEX_SDK], CODEX_SDK_NEEDS] {
            let pip = ["-m", "pip", "install", "--upgrade", "--only-binary=:all:", "--target"];
            run(Command::new("python3").args(pip).arg(folder.join("python")).args(packages))?;
        }
        let python =
            run(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]))?;
        Ok(Self { folder, python: python.trim_end().into() })
    }

    pub(crate) fn client(&self, rig: &Rig, host: &str) -> Command {
        let mut command;
        if host == "claude" {
            let sdk = self.folder.join("node_modules/@anthropic-ai/claude-agent-sdk/sdk.mjs");
            command = rig.sealed.command("node");
            command.args(["--input-type=module", "--eval", CLAUDE_CLIENT]).arg(sdk);
        } else {
            command = rig.sealed.command(&self.python);
            command.env("PYTHONPATH", self.folder.join("python")).args(["-c", CODEX_CLIENT]);
        }
        command.arg(rig.sealed.binary(host));
        command
    }
}

pub(crate) fn run(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?} ended with {}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
