//! A puppet in the part of Codex.

use collab_core::{Error, TurnId};
use collab_testkit::{Puppet, PuppetRun};
use harness_session::{Prompt, Settings, host::Start};
use host_codex::{
    Codex,
    app_server::{Client, Events, Options},
};
use serde_json::{Value, json};

use crate::support::Link;

pub(crate) const THREAD: &str = "thread";

pub(crate) struct Stage {
    pub(crate) run: PuppetRun,
    _puppet: Puppet,
}

fn codex(puppet: &Puppet) -> Codex {
    Codex::new().binary(puppet.path()).env_clear().env("PATH", "/usr/bin:/bin")
}

/// What Codex reports for an agent that may edit its directory.
pub(crate) fn opened() -> Value {
    json!({
        "thread": {"id": THREAD, "cwd": "/", "status": {"type": "idle"}},
        "cwd": "/", "model": "m", "approvalPolicy": "on-request", "approvalsReviewer": "user",
        "sandbox": {
            "type": "workspaceWrite", "writableRoots": [], "networkAccess": false,
            "excludeSlashTmp": false, "excludeTmpdirEnvVar": false,
        },
    })
}

pub(crate) fn notice(method: &str, params: Value) -> Value {
    json!({"method": method, "params": params})
}

pub(crate) fn started(turn: &str) -> Value {
    notice(
        "turn/started",
        json!({"threadId": THREAD, "turn": {"id": turn, "status": "inProgress"}}),
    )
}

pub(crate) fn ended(turn: &str, status: &str, text: &str) -> Value {
    let items = json!([{"type": "agentMessage", "id": "m", "text": text}]);
    notice(
        "turn/completed",
        json!({"threadId": THREAD, "turn": {"id": turn, "status": status, "items": items}}),
    )
}

pub(crate) fn item(turn: &str, item: Value) -> Value {
    notice("item/completed", json!({"threadId": THREAD, "turnId": turn, "item": item}))
}

pub(crate) fn delta(turn: &str, text: &str) -> Value {
    let params = json!({"threadId": THREAD, "turnId": turn, "itemId": "m", "delta": text});
    notice("item/agentMessage/delta", params)
}

pub(crate) fn approval(id: u32, turn: &str, command: &str) -> Value {
    let params = json!({"threadId": THREAD, "turnId": turn, "itemId": "c", "command": command});
    json!({"id": id, "method": "item/commandExecution/requestApproval", "params": params})
}

pub(crate) fn accepted(request: &Value, turn: &str) -> Value {
    json!({"id": request["id"], "result": {"turn": {"id": turn, "status": "inProgress"}}})
}

impl Stage {
    pub(crate) async fn start(settings: Settings) -> (Self, Link) {
        let puppet = Puppet::new();
        let link =
            Link::start(&codex(&puppet), "/".into(), Start::New, settings.edit_directory(true))
                .await;
        (Self { run: puppet.started().await, _puppet: puppet }, link)
    }

    pub(crate) async fn open() -> (Self, Link) {
        let (stage, link) = Self::start(Settings::new()).await;
        stage.report(&link, opened()).await.unwrap();
        (stage, link)
    }

    /// Opens the link, and answers the start of its thread so.
    pub(crate) async fn report(&self, link: &Link, opened: Value) -> Result<(), Error> {
        let script = async {
            self.greet("0.177.3").await;
            self.expect("initialized").await;
            self.answer("config/read", json!({"config": {}})).await;
            self.answer("thread/start", opened).await;
        };
        tokio::join!(link.connection.open(), script).0.map(drop)
    }

    pub(crate) async fn client() -> (Self, Client, Events) {
        let puppet = Puppet::new();
        let codex = codex(&puppet);
        let script = async {
            let stage = Self { run: puppet.started().await, _puppet: puppet };
            stage.greet("0.177.3").await;
            stage.expect("initialized").await;
            stage
        };
        let (connected, stage) = tokio::join!(Client::connect(&codex, Options::new()), script);
        let (client, events) = connected.unwrap();
        (stage, client, events)
    }

    pub(crate) async fn greet(&self, version: &str) {
        self.answer("initialize", json!({"userAgent": format!("name/{version} (Linux)")})).await;
    }

    pub(crate) async fn expect(&self, method: &str) -> Value {
        let message = self.run.read_json().await;
        assert_eq!(message["method"], method, "{message}");
        message
    }

    pub(crate) async fn answer(&self, method: &str, result: Value) -> Value {
        let request = self.expect(method).await;
        self.say([json!({"id": request["id"], "result": result})]).await;
        request
    }

    pub(crate) async fn say(&self, messages: impl IntoIterator<Item = Value>) {
        self.run.write(messages.into_iter().map(|it| format!("{it}\n")).collect::<String>()).await;
    }

    /// Sends a prompt, to whose request `script` gives the messages that follow.
    pub(crate) async fn send(
        &self,
        link: &Link,
        script: impl FnOnce(&Value) -> Vec<Value>,
    ) -> TurnId {
        let (turn, prompt) = (TurnId::random(), Prompt::new("go"));
        let script = async { self.say(script(&self.expect("turn/start").await)).await };
        tokio::join!(link.connection.send(turn, &prompt), script).0.unwrap();
        turn
    }

    /// Sends a prompt, which starts as the turn `t`.
    pub(crate) async fn begin(&self, link: &Link) -> TurnId {
        self.send(link, |request| vec![accepted(request, "t"), started("t")]).await
    }
}
