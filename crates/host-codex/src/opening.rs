//! Opening a thread with every setting spelled out, and checking what Codex made of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use collab_core::{Code, Error};
use harness_session::{
    Approvals, HostSettings, Permissions, Prompt,
    host::{Launch, McpServer, Secrets, Start, image_media_type},
};
use serde_json::{Map, Value, json};

use crate::{
    ApprovalPolicy, Codex, CodexPermissions, Sandbox,
    app_server::{
        Client, Options,
        protocol::{
            ForkThread, Input, ListQueue, OpenedThread, ResumeThread, StartThread, ThreadSettings,
            ThreadStatus, UnarchiveThread,
        },
    },
    confinement::{self, Confinement, PROFILE},
    gate::Gate,
    instructions::Instructions,
    mcp,
};

/// A thread to open on a server that runs in its working directory.
#[derive(Debug)]
pub(crate) struct Opening {
    cwd: PathBuf,
    start: Start,
    asked: HostSettings,
    instructions: Option<Instructions>,
    permissions: CodexPermissions,
    /// Whether the agent is meant to edit its directory unasked.
    edits: bool,
    servers: BTreeMap<String, McpServer>,
    own_server: Option<McpServer>,
    trusted: Vec<PathBuf>,
    gate: Option<Gate>,
    unarchive: bool,
}

impl Opening {
    pub(crate) async fn new(codex: &Codex, launch: &Launch) -> Result<Self, Error> {
        let Launch { cwd, start, settings: asked, approvals, .. } = launch;
        if cwd.to_str().is_none() {
            let message = format!("codex cannot work in {cwd:?}, whose name is not UTF-8");
            return Err(Error::new(Code::InvalidArgument, message));
        }
        let permissions = codex.permissions_for(asked)?;
        let servers = codex.program.mcp_servers(asked).await?;
        mcp::check(&servers)?;
        let nobody_asks = *approvals == Approvals::All
            || permissions.approval_policy == Some(ApprovalPolicy::Never);
        Ok(Self {
            cwd: cwd.clone(),
            start: start.clone(),
            asked: asked.clone(),
            instructions: asked.instructions.as_deref().map(Instructions::new),
            permissions,
            edits: nobody_asks || asked.edit_directory == Some(true),
            servers,
            own_server: launch.own_server.clone(),
            // Codex looks trust up for each folder from the project's root down.
            trusted: match codex.choices.trust_project {
                true => project_folders(cwd).await.map(Path::to_owned).collect(),
                false => Vec::new(),
            },
            gate: match asked.all_declines() {
                Some(declines) => Some(Gate::open(declines, cwd.clone(), *approvals).await?),
                None => None,
            },
            unarchive: codex.choices.unarchive,
        })
    }

    /// How to start the server. It gets the trust, so that the configuration it reports is whole.
    pub(crate) fn options(&self) -> Options {
        let mut options = Options::new().cwd(&self.cwd).one_thread().keep_receipt();
        if !self.trusted.is_empty() {
            let entry =
                |folder: &PathBuf| format!(r#"{}={{trust_level="trusted"}}"#, json!(folder));
            let entries: Vec<_> = self.trusted.iter().map(entry).collect();
            options.config.push(format!("projects={{{}}}", entries.join(",")));
        }
        options.config.extend(self.gate.as_ref().map(Gate::config));
        options
    }

    /// Whether the sandbox or the gate depends on who approves.
    pub(crate) fn follows_approvals(&self) -> bool {
        self.permissions.sandbox.is_none() || self.gate.is_some()
    }

    pub(crate) fn secrets(&self) -> Secrets {
        Secrets::of(self.servers.values())
    }

    fn allows_background_work(&self) -> bool {
        self.asked.background_work == Some(true)
    }

    fn settings(&self, confinement: &Confinement, users: &Value) -> ThreadSettings {
        let Confinement { permissions, profile, .. } = confinement;
        let mut config = Map::new();
        let mut set = |key: &str, value: Value| config.insert(key.to_owned(), value);
        if let Some(profile) = profile {
            set(&format!("permissions.{PROFILE}"), profile.clone());
        } else if permissions.sandbox == Some(Sandbox::WorkspaceWrite) {
            let sandbox = json!({
                "writable_roots": permissions.writable_roots,
                "network_access": permissions.network_access,
                "exclude_slash_tmp": permissions.exclude_slash_tmp,
                "exclude_tmpdir_env_var": permissions.exclude_tmpdir_env_var,
            });
            set("sandbox_workspace_write", sandbox);
        }
        if let Some(effort) = &self.asked.effort {
            set("model_reasoning_effort", json!(effort));
        }
        // Otherwise a turn whose service is out of reach never ends.
        set("features.unbounded_connection_retries", json!(false));
        if !self.allows_background_work() {
            for switch in ["features.goals", "agents.enabled", "features.multi_agent_v2"] {
                set(switch, json!(false));
            }
        }
        let mut servers = mcp::config(&self.servers, &users["mcp_servers"]);
        servers.extend(self.own_server.as_ref().map(|it| (McpServer::OWN.into(), mcp::own(it))));
        // The gate declines a denied tool in any case. These can be kept from the model's sight too.
        for tool in self.asked.denied_tools.iter().flatten() {
            match tool.as_str() {
                "Bash" | "exec_command" | "shell" => _ = set("features.shell_tool", json!(false)),
                "WebSearch" | "web_search" => _ = set("web_search", json!("disabled")),
                tool => mcp::disable_tool(tool, &mut servers, &users["mcp_servers"]),
            }
        }
        if !servers.is_empty() {
            set("mcp_servers", servers.into());
        }
        ThreadSettings {
            // A start that names its directory makes Codex trust it, and write that to the user's
            // configuration. Marking it untrusted would prevent that, but hide its AGENTS.md.
            cwd: (self.start != Start::New).then(|| self.cwd.clone()),
            model: self.asked.model.clone(),
            sandbox: permissions.sandbox.filter(|_| profile.is_none()),
            permissions: profile.as_ref().map(|_| PROFILE.to_owned()),
            approval_policy: permissions.approval_policy,
            approvals_reviewer: permissions.reviewer,
            developer_instructions: self.instructions.as_ref().map(|it| it.after_the_users(users)),
            config,
        }
    }

    pub(crate) async fn open(&self, client: &Client) -> Result<(OpenedThread, Confinement), Error> {
        let users = &client.request_raw("config/read", json!({"cwd": self.cwd})).await?["config"];
        let confinement = confinement::choose(self.permissions.clone(), self.edits, users)?;
        let mut settings = self.settings(&confinement, users);
        if let Some(gate) = &self.gate {
            settings.config.insert("hooks.state".to_owned(), gate.trust(client).await?);
        }
        let opened = match (self.request(client, settings.clone()).await, &self.start) {
            (Err(error), Start::Resume(id) | Start::Fork { parent: id, .. })
                if self.unarchive && error.code() == Code::ConversationArchived =>
            {
                client.request(UnarchiveThread::new(id)).await?;
                self.request(client, settings).await?
            }
            (opened, _) => opened?,
        };
        self.check(&opened, &confinement).await?;
        if let Some(instructions) = self.instructions.as_ref().filter(|_| self.start != Start::New)
        {
            instructions.bring_up_to_date(client, &opened.thread).await?;
        }
        Ok((opened, confinement))
    }

    async fn request(
        &self,
        client: &Client,
        settings: ThreadSettings,
    ) -> Result<OpenedThread, Error> {
        Ok(match &self.start {
            Start::New => client.request(StartThread::new(settings)).await?,
            Start::Resume(id) => {
                // A resume would run the queue at once, and nothing turns that off.
                if !self.allows_background_work()
                    && !client.request(ListQueue::new(id)).await?.data.is_empty()
                {
                    let message = format!(
                        "thread {id} has queued input, which a resume would run; \
                         run or delete it in Codex, or allow background work"
                    );
                    return Err(Error::new(Code::ConversationInUse, message));
                }
                client.request(ResumeThread::new(id, settings)).await?
            }
            Start::Fork { parent, point } => {
                let mut fork = ForkThread::new(parent, settings);
                fork.last_turn_id.clone_from(point);
                client.request(fork).await?
            }
        })
    }

    async fn check(&self, opened: &OpenedThread, confinement: &Confinement) -> Result<(), Error> {
        let OpenedThread { thread, cwd, model, reasoning_effort, .. } = opened;
        let differs = |code, what: &str, asked: &dyn ToString, got: &dyn ToString| {
            let (asked, got) = (asked.to_string(), got.to_string());
            Err(Error::new(
                code,
                format!("codex was asked for the {what} {asked}, and reports {got}"),
            ))
        };
        if let Start::Resume(id) = &self.start
            && !id.eq_ignore_ascii_case(&thread.id)
        {
            return differs(Code::BindingMismatch, "thread", id, &thread.id);
        }
        if *cwd != self.cwd && real(cwd).await != self.cwd {
            return differs(
                Code::BindingMismatch,
                "directory",
                &self.cwd.display(),
                &cwd.display(),
            );
        }
        let (asked, mut got) = (confinement.permissions.clone(), opened.permissions());
        if confinement.profile.is_some() && opened.profile() == Some(PROFILE) {
            // The sandbox that it reports is only the nearest to the profile.
            got = CodexPermissions {
                approval_policy: got.approval_policy,
                reviewer: got.reviewer,
                ..asked.clone()
            };
        } else if confinement.profile.is_some() {
            return differs(
                Code::PermissionMismatch,
                "profile",
                &PROFILE,
                &json!(opened.profile()),
            );
        }
        let (asked, got) = (self.comparable(asked).await, self.comparable(got).await);
        if asked != got {
            return differs(Code::PermissionMismatch, "permissions", &json!(asked), &json!(got));
        }
        if let Some(asked) = self.asked.model.as_ref().filter(|asked| *asked != model) {
            return differs(Code::HostRefused, "model", asked, model);
        }
        let effort = reasoning_effort.as_deref().unwrap_or("none");
        if let Some(asked) = self.asked.effort.as_ref().filter(|asked| *asked != effort) {
            return differs(Code::HostRefused, "effort", asked, &effort);
        }
        if thread.status == ThreadStatus::Active && !self.allows_background_work() {
            let message = format!("thread {} is running a turn that nobody sent", thread.id);
            return Err(Error::new(Code::ConversationInUse, message));
        }
        Ok(())
    }

    /// Codex drops repeated roots, and the working directory from among them.
    async fn comparable(&self, mut permissions: CodexPermissions) -> Permissions {
        let mut roots = BTreeSet::new();
        for root in permissions.writable_roots.take().unwrap_or_default() {
            roots.insert(real(&root).await);
        }
        roots.remove(&self.cwd);
        permissions.writable_roots(roots).into()
    }
}

async fn real(path: &Path) -> PathBuf {
    tokio::fs::canonicalize(path).await.unwrap_or_else(|_| path.to_owned())
}

/// `cwd` and the folders above it, up to the root of its repository if it is in one.
async fn project_folders(cwd: &Path) -> impl Iterator<Item = &Path> {
    for (depth, folder) in cwd.ancestors().enumerate() {
        if tokio::fs::try_exists(folder.join(".git")).await.unwrap_or(false) {
            return cwd.ancestors().take(depth + 1);
        }
    }
    cwd.ancestors().take(1)
}

/// A prompt as Codex takes it.
pub(crate) async fn input(prompt: &Prompt) -> Result<Vec<Input>, Error> {
    let mut input = Vec::new();
    for path in prompt.images() {
        // Codex would run the turn, with a note in the place of what it cannot read.
        image_media_type(path).await?;
        input.push(Input::local_image(path));
    }
    input.push(Input::text(prompt.text()));
    Ok(input)
}
