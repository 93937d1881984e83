//! The clients that are compared, each with a conversation of its own.

use std::{
    io::{BufRead, BufReader, Lines, Read, Write},
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
};

use serde_json::Value;

use crate::{Result, meter, rig::Rig};

/// A prompt, and the bytes of its answer. A client that reports another number has failed.
pub(crate) struct Script {
    pub prompt: String,
    pub answer: usize,
}

impl Script {
    pub(crate) fn short() -> Self {
        Self { prompt: "@@say ok".into(), answer: 2 }
    }

    pub(crate) fn check(&self, answer: usize) -> Result {
        if answer == self.answer {
            return Ok(());
        }
        Err(format!("{} gave {answer} bytes instead of {}", self.prompt, self.answer).into())
    }
}

/// The figures leave out the host's own processes.
pub(crate) trait Client {
    fn turn(&mut self, script: &Script) -> Result;

    /// A count of CPU time, of which only the rise over a turn means anything.
    fn cpu(&self) -> Result<f64>;

    fn peak_memory(&self) -> Result<f64>;
}

/// A process that runs a turn for each line of its input, and prints the bytes of each answer.
pub(crate) struct Piped {
    child: Child,
    prompts: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Piped {
    pub(crate) fn start(mut command: Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (prompts, answers) = child.stdin.take().zip(child.stdout.take()).ok_or("no pipes")?;
        Ok(Self { child, prompts, answers: BufReader::new(answers).lines() })
    }

    pub(crate) fn close(self) -> Result {
        let Self { mut child, prompts, .. } = self;
        drop(prompts);
        let status = child.wait()?;
        if status.success() { Ok(()) } else { Err(format!("a client ended with {status}").into()) }
    }
}

impl Client for Piped {
    fn turn(&mut self, script: &Script) -> Result {
        self.prompts.write_all(format!("{}\n", script.prompt).as_bytes())?;
        script.check(self.answers.next().ok_or("a client ended early")??.parse()?)
    }

    fn cpu(&self) -> Result<f64> {
        meter::cpu(self.child.id())
    }

    fn peak_memory(&self) -> Result<f64> {
        meter::peak_memory(self.child.id())
    }
}

/// A kept worker, and a `collab send --json` that follows each turn.
pub(crate) struct Kept<'a> {
    rig: &'a Rig,
    pub session: String,
    pub worker: u32,
}

impl<'a> Kept<'a> {
    /// Starts it with a short turn.
    pub(crate) fn start(rig: &'a Rig, host: &str) -> Result<Self> {
        let end =
            rig.last_line(&["run", "--host", host, "--keep", "5m", &Script::short().prompt])?;
        let session = end["session"].as_str().ok_or("no session")?.to_owned();
        let worker = rig.last_line(&["status", &session])?["worker_pid"].as_u64();
        Ok(Self { rig, session, worker: worker.ok_or("no worker")?.try_into()? })
    }

    /// Runs a turn with a long answer, and gives the follower's peak memory. It is read while the
    /// follower waits to print the rest.
    pub(crate) fn follower_peak(&self, script: &Script) -> Result<f64> {
        let mut send = self.rig.collab(&["send", &self.session, &script.prompt]);
        let mut follower = send.stdout(Stdio::piped()).spawn()?;
        let mut pipe = follower.stdout.take().ok_or("no pipe")?;
        let (mut output, mut peak) = (Vec::new(), 0.0);
        while pipe.by_ref().take(256 * 1024).read_to_end(&mut output)? > 0 {
            peak = meter::peak_memory(follower.id()).unwrap_or(peak);
        }
        follower.wait()?;
        script.check(answer_in(&crate::rig::last_line(&output)?)).map(|()| peak)
    }
}

impl Client for Kept<'_> {
    fn turn(&mut self, script: &Script) -> Result {
        script.check(answer_in(&self.rig.last_line(&["send", &self.session, &script.prompt])?))
    }

    fn cpu(&self) -> Result<f64> {
        Ok(meter::cpu(self.worker)? + meter::cpu_of_ended_children()?)
    }

    fn peak_memory(&self) -> Result<f64> {
        meter::peak_memory(self.worker)
    }
}

/// The bytes of the answer in a `turn_ended` line.
pub(crate) fn answer_in(end: &Value) -> usize {
    end["text"].as_str().map_or(0, str::len)
}
