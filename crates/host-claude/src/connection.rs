//! A session's connection to Claude Code.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use collab_core::{Code, Error, TurnId};
use harness_session::{
    Decision, HostSettings, Prompt,
    host::{
        Connection, Launch, McpServer, Opened, Recorded, Secrets, Start, Started, TreeRecord,
        version_numbers,
    },
};
use proc_group::{Grace, StopReport};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{
    Claude, PermissionMode,
    decoder::{Decoder, Sent},
    files::{ConversationId, Home},
    link::Link,
    review::Gate,
    wire::{
        inbound::{Initialized, UsageReport},
        outbound,
    },
};

struct ClaudeConnection {
    link: Link,
    home: Home,
    settings: HostSettings,
    servers: BTreeMap<String, McpServer>,
    id: ConversationId,
    fork_point: Option<String>,
    /// Whether the conversation has a past.
    resumes: bool,
    /// Whether the project's own configuration is left out.
    is_untrusted: bool,
    counts_cost: bool,
}

const UNTRUSTED: &str = "this folder is not trusted, so its Claude Code settings, hooks, skills and MCP \
    servers are left out; its CLAUDE.md and deny rules apply, and --trust-project loads the rest";

pub(crate) async fn start(claude: &Claude, launch: Launch) -> Result<Started, Error> {
    let gate = Gate::new(&launch);
    let Launch { cwd, start, settings, unused_id, counts_cost, own_server, .. } = launch;
    let home = claude.files()?;
    let untrusted = claude.untrusted_project(&cwd).await?;
    let mut servers = claude.program.mcp_servers(&settings).await?;
    let mut command = claude.streaming(&cwd, &settings, untrusted.as_ref())?;
    if let Some(mut server) = own_server {
        server.other.insert("alwaysLoad".to_owned(), true.into());
        servers.insert(McpServer::OWN.to_owned(), server);
        command.arg(format!("--allowedTools=mcp__{}", McpServer::OWN));
    }
    let resumes = start != Start::New;
    if let Start::Resume(past) | Start::Fork { parent: past, .. } = &start
        && settings.background_work != Some(true)
        && home.has_deferred_tool(past.parse()?).await?
    {
        return Err(deferred_tool());
    }
    let (mut id, mut fork_point) = (ConversationId::random(), None);
    // The host refuses an id that has a file, whatever is in it.
    if let Some(unused) = unused_id.and_then(|id| id.parse().ok())
        && !home.has_transcript(unused).await?
    {
        id = unused;
    }
    match start {
        Start::New => {
            command.arg(format!("--session-id={id}"));
        }
        Start::Resume(native_id) => {
            id = native_id.parse()?;
            // The host takes no lock: a second process would branch the history.
            home.refuse_if_held(id).await?;
            command.arg(format!("--resume={id}"));
        }
        Start::Fork { parent, point } => {
            let parent: ConversationId = parent.parse()?;
            command.args([format!("--resume={parent}"), format!("--session-id={id}")]);
            command.arg("--fork-session");
            command.args(point.iter().map(|point| format!("--resume-session-at={point}")));
            fork_point = match point {
                Some(point) => Some(point),
                None => home.last_message(parent).await?,
            };
        }
    }
    let tree =
        command.keep_receipt().spawn().await.map_err(|error| claude.program.spawn_error(&error))?;
    let (link, events) = Link::new(tree, Decoder::new(id.to_string()), gate, cwd);
    let (secrets, is_untrusted) = (Secrets::of(servers.values()), untrusted.is_some());
    let connection = ClaudeConnection {
        link,
        home,
        settings,
        servers,
        id,
        fork_point,
        resumes,
        is_untrusted,
        counts_cost,
    };
    Ok(Started::new(Arc::new(connection), events).hiding(secrets))
}

fn deferred_tool() -> Error {
    let message = "a hook deferred a tool call in this conversation, and a resume would run it \
                   before any prompt; allow background work to let it";
    Error::new(Code::ConversationInUse, message)
}

impl ClaudeConnection {
    async fn initialize(&self) -> Result<Initialized, Error> {
        let reply = self.link.request(outbound::initialize(&self.settings)).await;
        reply.map_err(|error| match self.link.decoder().startup_failure.take() {
            Some((reason, words)) if reason == "resume_target_not_found" => {
                Error::new(Code::UnknownConversation, format!("Claude Code says: {words}"))
            }
            Some((reason, words)) => Error::new(
                Code::HostRefused,
                format!("Claude Code did not start ({reason}): {words}"),
            ),
            None => error,
        })
    }

    /// A resume may be busy with an empty turn, which the decoder passes over.
    fn check_idle(&self, host: &Initialized) -> Result<(), Error> {
        let runs_tool = !matches!(host.resumes_deferred_tool, Value::Null | Value::Bool(false));
        match host.session_state.as_deref() {
            _ if runs_tool && self.settings.background_work != Some(true) => Err(deferred_tool()),
            Some("running" | "requires_action") if !self.resumes => Err(Error::new(
                Code::HostProtocol,
                "Claude Code began to work before it had a prompt",
            )),
            _ => Ok(()),
        }
    }

    async fn say(&self, id: TurnId, sent: Sent, prompt: &Prompt) -> Result<(), Error> {
        let mut line = outbound::user(id, prompt).await?;
        if sent == Sent::Prompt && self.settings.background_work == Some(true) {
            // Otherwise a turn that the host has just begun by itself would take the prompt in.
            line["priority"] = "later".into();
        }
        self.link.decoder().expect(id, sent);
        self.link.write(&line).await
    }
}

#[async_trait]
impl Connection for ClaudeConnection {
    fn tree(&self) -> TreeRecord {
        self.link.tree().identity().into()
    }

    async fn open(&self) -> Result<Opened, Error> {
        let mode = PermissionMode::of(&self.settings)?;
        let host = self.initialize().await?;
        check(&host, mode)?;
        self.check_idle(&host)?;
        if !self.servers.is_empty() {
            self.link.request::<IgnoredAny>(outbound::set_mcp_servers(&self.servers)).await?;
        }
        if self.counts_cost {
            let so_far: UsageReport = self.link.request(outbound::get_usage()).await?;
            self.link.decoder().meter.cost = Some(so_far.session.total_cost_usd);
        }
        let mut opened = Opened::new(self.id.to_string(), host.claude_code_version, mode.into());
        opened.fork_point.clone_from(&self.fork_point);
        (opened.reports_cost, opened.follows_approvals) =
            (true, self.settings.all_declines().is_some());
        opened.notices.extend(self.is_untrusted.then(|| UNTRUSTED.to_owned()));
        Ok(opened)
    }

    async fn send(&self, turn: TurnId, prompt: &Prompt) -> Result<(), Error> {
        self.say(turn, Sent::Prompt, prompt).await
    }

    async fn steer(&self, _turn: TurnId, steer: TurnId, prompt: &Prompt) -> Result<(), Error> {
        self.say(steer, Sent::Steer, prompt).await
    }

    async fn interrupt(&self, turn: TurnId) -> Result<(), Error> {
        // The host's interrupt names no turn, so a late one would end the next.
        if !self.link.decoder().is_open(turn) {
            return Ok(());
        }
        self.link.tell(outbound::interrupt()).await
    }

    async fn answer(&self, request: &str, decision: &Decision) -> Result<(), Error> {
        let line = self.link.decoder().decide(request, decision)?;
        // To the host, a cancelled elicitation ends the tool call and not the turn.
        let ends_only_the_call = line["response"]["response"]["action"] == "cancel";
        if ends_only_the_call {
            self.link.tell(outbound::interrupt()).await?;
        }
        self.link.write(&line).await
    }

    async fn history(&self, ids: &[TurnId]) -> Result<Vec<Recorded>, Error> {
        let conversation = self.link.decoder().conversation().parse()?;
        self.home.history(conversation, ids.to_vec()).await
    }

    async fn stop(&self, grace: Grace) -> StopReport {
        self.link.tree().stop(grace).await.into_report()
    }
}

fn check(host: &Initialized, mode: PermissionMode) -> Result<(), Error> {
    let (version, oldest) = (&host.claude_code_version, *Claude::TESTED_VERSIONS.start());
    if version_numbers(version) < version_numbers(oldest) {
        let message = format!(
            "this Claude Code ({version}) is not known to echo prompt ids; \
             run `claude update` to get {oldest} or later"
        );
        return Err(Error::new(Code::HostTooOld, message));
    }
    let reported = &host.current_permission_mode;
    if reported.parse() != Ok(mode) {
        let message =
            format!("Claude Code was asked for the mode \"{mode}\" and reports {reported:?}");
        return Err(Error::new(Code::PermissionMismatch, message));
    }
    Ok(())
}
