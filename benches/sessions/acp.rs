//! The ACP agents, against a bare client and against acpx.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use crate::{
    Result,
    client::{Client, Kept, Piped, Script, answer_in},
    meter::{in_turns, timed},
    report::{ms, row, table},
    rig::Rig,
    sdks,
};

pub(crate) const AGENTS: [(&str, &str); 3] =
    [("gemini", "--acp"), ("opencode", "acp"), ("qwen", "--acp")];
const ACPX: &str = "acpx@0.19.1";
const ROUNDS: usize = 11;

pub(crate) fn run() -> Result {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("acpx");
    sdks::run(
        Command::new("npm")
            .args(["install", "--ignore-scripts", "--no-audit", ACPX, "--prefix"])
            .arg(&folder),
    )?;
    table("An ACP agent: cold start, turn and exit", &["Time", "Bare client", "Figure"]);
    for (agent, argument) in AGENTS {
        let (rig, script) = (Rig::new()?, Script::short());
        let rig = Rig { sealed: rig.sealed.with_acp_agent(agent), ..rig };
        let bare = || {
            let mut client = Piped::start(rig.bare(agent)?)?;
            client.turn(&script)?;
            client.close()
        };
        let ours = || {
            script.check(answer_in(&rig.last_line(&["run", "--host", agent, &script.prompt])?))
        };
        let theirs = || {
            let mut acpx = rig.sealed.command(folder.join("node_modules/.bin/acpx"));
            acpx.args([
                "--format",
                "quiet",
                "--agent",
                &format!("{agent} {argument}"),
                "exec",
                &script.prompt,
            ]);
            script.check(sdks::run(acpx.stdin(Stdio::null()))?.trim().len())
        };
        let mut runs: [&dyn Fn() -> Result; 3] = [&bare, &ours, &theirs];
        let times = in_turns(&mut runs, ROUNDS, |run| timed(run))?;
        for (client, time, most) in
            [("`collab run`", times[1], Some(1.05)), ("acpx", times[2], None)]
        {
            row(
                &format!("{agent}, {client}"),
                &[ms(time), ms(times[0])],
                time / times[0],
                "x",
                most,
            );
        }
        let peak = Kept::start(&rig, agent)?.peak_memory()?;
        row(
            &format!("{agent}, a worker's peak memory"),
            &[String::new(), String::new()],
            peak,
            " MiB",
            Some(16.0),
        );
    }
    Ok(())
}
