//! Drives the real hosts directly: `claude -p` and `codex exec`.

use std::process::{Output, Stdio};

use collab_testkit::{HANG_GUARD, ModelApi, Sealed};
use serde_json::Value;
use tokio::process::{Child, Command};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Host {
    Claude,
    Codex,
}

/// Makes a test of each function for each host.
macro_rules! on_both_hosts {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn claude() {
                super::$test(crate::headless::Host::Claude).await;
            }

            #[tokio::test]
            async fn codex() {
                super::$test(crate::headless::Host::Codex).await;
            }
        }
    )*};
}
pub(crate) use on_both_hosts;

impl Host {
    pub(crate) fn api(self) -> ModelApi {
        match self {
            Self::Claude => ModelApi::Messages,
            Self::Codex => ModelApi::Responses,
        }
    }

    pub(crate) fn spawn(self, sealed: &Sealed, options: &[&str], prompt: &str) -> Child {
        let (program, arguments): (_, &[&str]) = match self {
            Self::Claude => (
                "claude",
                &[
                    "-p",
                    "--output-format=stream-json",
                    "--verbose",
                    "--permission-mode=acceptEdits",
                ],
            ),
            Self::Codex => ("codex", &["exec", "--json", "--sandbox=danger-full-access"]),
        };
        let mut command = Command::from(sealed.command(program));
        command.args(arguments).args(options).args(["--", prompt]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub(crate) async fn run(self, sealed: &Sealed, options: &[&str], prompt: &str) -> Run {
        Run::finish(self.spawn(sealed, options, prompt)).await
    }
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) succeeded: bool,
    pub(crate) events: Vec<Value>,
    stderr: String,
}

impl Run {
    pub(crate) async fn finish(child: Child) -> Self {
        let Output { status, stdout, stderr } =
            tokio::time::timeout(HANG_GUARD, child.wait_with_output())
                .await
                .expect("the host hangs")
                .unwrap();
        let events =
            serde_json::Deserializer::from_slice(&stdout).into_iter().map(Result::unwrap).collect();
        Self {
            succeeded: status.success(),
            events,
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
        }
    }

    /// The last event that has `value` at `pointer`.
    #[track_caller]
    pub(crate) fn event(&self, pointer: &str, value: &str) -> &Value {
        let found = self
            .events
            .iter()
            .rfind(|event| event.pointer(pointer).is_some_and(|found| found == value));
        found.unwrap_or_else(|| panic!("no event has {value} at {pointer}: {self:?}"))
    }

    #[track_caller]
    pub(crate) fn answer(&self) -> &str {
        assert!(self.succeeded, "{:?}\n{}", self.events, self.stderr);
        match self.events.iter().rfind(|event| event["type"] == "result") {
            Some(result) => result["result"].as_str().unwrap(),
            None => self.event("/item/type", "agent_message")["item"]["text"].as_str().unwrap(),
        }
    }

    #[track_caller]
    pub(crate) fn failure(&self, host: Host) -> &str {
        assert!(!self.succeeded, "{self:?}");
        match host {
            Host::Claude => self.event("/type", "result")["result"].as_str().unwrap(),
            Host::Codex => self.event("/type", "turn.failed")["error"]["message"].as_str().unwrap(),
        }
    }
}
