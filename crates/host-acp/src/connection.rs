//! Opening a conversation, and the calls of a session.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, OnceLock},
};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use collab_core::{Code, Error, TurnId};
use harness_session::{
    Decision, Prompt,
    host::{
        Connection, Feature, Launch, McpServer, Opened, Secrets, Start, Started, TreeRecord,
        image_media_type,
    },
};
use proc_group::{Grace, StopReport};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{
    Acp, AcpPermissions, launch,
    link::Link,
    lock::Lock,
    review::Gate,
    wire::{self, Greeting, Setting},
};

/// The protocol has no way to say that a prompt which starts like a command is none.
const AS_TEXT: &str = "The user wrote:\n";
const NO_RESUME: &str =
    "this agent cannot resume a conversation; a later turn needs it kept warm, as by --keep";

struct AcpConnection {
    host: Acp,
    link: Link,
    launch: Launch,
    permissions: AcpPermissions,
    servers: BTreeMap<String, McpServer>,
    greeting: OnceLock<Greeting>,
    lock: Mutex<Option<Lock>>,
}

pub(crate) async fn start(host: &Acp, launch: Launch) -> Result<Started, Error> {
    let mut permissions: AcpPermissions = launch.settings.permissions.to_typed(&host.name)?;
    permissions.accept_edits = permissions.accept_edits.or(launch.settings.edit_directory);
    let mut servers = host.program.mcp_servers(&launch.settings).await?;
    let secrets = Secrets::of(servers.values());
    servers.extend(launch.own_server.clone().map(|own| (McpServer::OWN.to_owned(), own)));
    let lock = Mutex::new(match &launch.start {
        Start::New => None,
        Start::Resume(conversation) => Some(Lock::on_conversation(host, conversation).await?),
        Start::Fork { .. } => return Err(Feature::Fork.refusal(&host.name)),
    });
    let mut command = launch::command_in(host, &launch.cwd).await?;
    let gate = Gate {
        cwd: launch.cwd.clone(),
        accepts_edits: permissions.accept_edits == Some(true),
        has_own_server: launch.own_server.is_some(),
        ..Gate::default()
    };
    let (link, events) = Link::start(host, command.keep_receipt(), gate).await?;
    let (host, greeting) = (host.clone(), OnceLock::new());
    let connection = AcpConnection { host, link, launch, permissions, servers, greeting, lock };
    Ok(Started::new(Arc::new(connection), events).hiding(secrets))
}

impl AcpConnection {
    fn unsupported(&self, what: impl std::fmt::Display) -> Error {
        Error::new(Code::Unsupported, format!("{} does not support {what}", self.host.name))
    }

    fn servers(&self, greeting: &Greeting) -> Result<Vec<Value>, Error> {
        let pairs = |all: &BTreeMap<String, String>| -> Vec<_> {
            all.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
        };
        let describe = |(name, server): (&String, &McpServer)| {
            let McpServer { command, args, env, url, headers, other, .. } = server;
            if let Some(key) =
                ["oauth", "headersHelper"].iter().find(|key| other.contains_key(**key))
            {
                return Err(self.unsupported(format_args!("{key} in the MCP server {name:?}")));
            }
            match server.transport.as_deref().unwrap_or("stdio") {
                "stdio" => {
                    Ok(json!({"name": name, "command": command, "args": args, "env": pairs(env)}))
                }
                remote if greeting.can(&format!("/mcpCapabilities/{remote}")) => {
                    Ok(json!({"type": remote, "name": name, "url": url, "headers": pairs(headers)}))
                }
                remote => Err(self.unsupported(format_args!("MCP servers over {remote}"))),
            }
        };
        self.servers.iter().map(describe).collect()
    }

    /// Gives the conversation's id, and the agent's reply.
    async fn open_conversation(&self, greeting: &Greeting) -> Result<(String, Value), Error> {
        let mut params =
            json!({"cwd": self.launch.cwd.to_str(), "mcpServers": self.servers(greeting)?});
        let Start::Resume(id) = &self.launch.start else {
            let reply = self.link.request("session/new", params).await?;
            let opened = reply.map_err(|fault| self.link.refusal("a new conversation", &fault))?;
            let unnamed = || Error::new(Code::HostProtocol, "the new conversation has no id");
            let id = opened["sessionId"].as_str().ok_or_else(unnamed)?.to_owned();
            *self.lock.lock().await = Some(Lock::on_conversation(&self.host, &id).await?);
            self.link.bind(&id, true);
            return Ok((id, opened));
        };
        let method = resume_method(greeting)
            .ok_or_else(|| Error::new(Code::UnknownConversation, NO_RESUME))?;
        params["sessionId"] = id.as_str().into();
        self.link.bind(id, false);
        let opened = self.link.request(method, params).await?.map_err(|fault| {
            let (refusal, known) =
                (self.link.refusal("to resume", &fault), self.host.agent.unknown_conversation);
            match fault.code == wire::NOT_FOUND
                || known.iter().any(|words| fault.words().contains(words))
            {
                true => Error::new(Code::UnknownConversation, refusal.message()),
                false => refusal,
            }
        })?;
        Ok((id.clone(), opened))
    }

    /// Sets the `mode` or the `model`, and gives its name.
    async fn choose(
        &self,
        id: &str,
        kind: &str,
        setting: Option<&Setting>,
        wanted: &str,
    ) -> Result<(), Error> {
        let setting = setting.ok_or_else(|| self.unsupported(kind))?;
        let offered = setting.offered.iter();
        let named = offered
            .clone()
            .find(|(id, name)| [id, name].iter().any(|it| it.eq_ignore_ascii_case(wanted)));
        // An agent may take a model that it does not list.
        let value = named.map_or(wanted, |(id, _)| id);
        let reply = match &setting.option {
            _ if value == setting.current => return Ok(()),
            Some(option) => {
                let params = json!({"sessionId": id, "configId": option, "value": value});
                self.link.request("session/set_config_option", params).await?
            }
            None => {
                let params = json!({"sessionId": id, format!("{kind}Id"): value});
                self.link.request(&format!("session/set_{kind}"), params).await?
            }
        };
        reply.map(drop).map_err(|fault| {
            let offered =
                offered.map(|(id, _)| id.as_str()).take(40).collect::<Vec<_>>().join(", ");
            self.link.refusal(&format!("the {kind} {wanted:?} (it offers {offered})"), &fault)
        })
    }

    async fn image(&self, path: &Path) -> Result<Value, Error> {
        if !self.greeting.get().is_some_and(|it| it.can("/promptCapabilities/image")) {
            return Err(Feature::Images.refusal(&self.host.name));
        }
        let media_type = image_media_type(path).await?;
        let bytes = tokio::fs::read(path).await.map_err(|error| {
            Error::caused(Code::InvalidArgument, format!("cannot attach {}", path.display()), error)
        })?;
        Ok(json!({"type": "image", "mimeType": media_type, "data": BASE64_STANDARD.encode(bytes)}))
    }
}

/// `session/load` replays the whole history, which proves nothing and takes time.
fn resume_method(greeting: &Greeting) -> Option<&'static str> {
    let methods =
        [("/sessionCapabilities/resume", "session/resume"), ("/loadSession", "session/load")];
    methods.into_iter().find(|(capability, _)| greeting.can(capability)).map(|(_, method)| method)
}

#[async_trait]
impl Connection for AcpConnection {
    fn tree(&self) -> TreeRecord {
        self.link.tree().identity().into()
    }

    async fn open(&self) -> Result<Opened, Error> {
        let greeting = self.link.initialize().await?;
        let (id, reply) = self.open_conversation(&greeting).await?;
        let (mode, model) = (Setting::of(&reply, "mode"), Setting::of(&reply, "model"));
        let (unasking, asking) = self.host.agent.unasking_modes;
        let current = mode.as_ref().map(|mode| &*mode.current);
        let safer = current.filter(|current| unasking.contains(current)).map(|_| asking);
        let wanted = self.permissions.mode.as_deref().or(safer);
        for (kind, setting, wanted) in
            [("mode", &mode, wanted), ("model", &model, self.launch.settings.model.as_deref())]
        {
            if let Some(wanted) = wanted {
                self.choose(&id, kind, setting.as_ref(), wanted).await?;
            }
        }

        let permissions = AcpPermissions {
            mode: wanted.or(current).map(str::to_owned),
            ..self.permissions.clone()
        };
        let mut opened = Opened::new(id, greeting.version(), permissions.into());
        let name = |model: Setting| {
            model.offered.into_iter().find(|(id, _)| *id == model.current).map(|(_, name)| name)
        };
        opened.forgets_cut_turns = true;
        opened.model = self.launch.settings.model.clone().or(model.and_then(name));
        opened.notices.extend(resume_method(&greeting).is_none().then(|| NO_RESUME.to_owned()));
        let _ = self.greeting.set(greeting);
        Ok(opened)
    }

    async fn send(&self, turn: TurnId, prompt: &Prompt) -> Result<(), Error> {
        let start =
            prompt.text().trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let preface =
            if start.starts_with(['/', '$']) && !prompt.is_interpreted() { AS_TEXT } else { "" };
        let mut content =
            vec![json!({"type": "text", "text": format!("{preface}{}", prompt.text())})];
        for path in prompt.images() {
            content.push(self.image(path).await?);
        }
        self.link.prompt(turn, content).await
    }

    async fn interrupt(&self, turn: TurnId) -> Result<(), Error> {
        self.link.cancel(Some(turn)).await
    }

    async fn answer(&self, request: &str, decision: &Decision) -> Result<(), Error> {
        self.link.answer(request, decision).await
    }

    async fn stop(&self, grace: Grace) -> StopReport {
        let report = self.link.stop(grace).await;
        if let Some(lock) = self.lock.lock().await.take_if(|_| report.stopped()) {
            lock.release().await;
        }
        report
    }
}
