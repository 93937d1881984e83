//! Opening a thread with every setting spelled out, and checking what Codex made of them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use collab_core::{Code, Error};
use harness_session::{
    HostSettings, Permissions, Prompt,
    host::{Launch, McpServer, Start, image_media_type, read_mcp_servers},
};
use serde_json::{Map, Value, json};

use crate::{
    Codex, CodexPermissions, Sandbox,
    app_server::{
        Client,
        protocol::{
            ForkThread, Input, ListQueue, OpenedThread, ResumeThread, StartThread, ThreadSettings,
            ThreadStatus, UnarchiveThread,
        },
    },
    instructions::Instructions,
};

/// A thread to open on a server that runs in its working directory.
#[derive(Debug)]
pub(crate) struct Opening {
    cwd: PathBuf,
    start: Start,
    settings: ThreadSettings,
    instructions: Option<Instructions>,
    permissions: CodexPermissions,
    effort: Option<String>,
    background_work: bool,
    unarchive: bool,
}

impl Opening {
    pub(crate) async fn new(codex: &Codex, launch: &Launch) -> Result<Self, Error> {
        let Launch { cwd, start, settings: asked, .. } = launch;
        let Some(cwd_text) = cwd.to_str() else {
            let message = format!("codex cannot work in {cwd:?}, whose name is not UTF-8");
            return Err(Error::new(Code::InvalidArgument, message));
        };
        let permissions = codex.permissions_for(asked)?;
        let mut config = config(asked, &permissions).await?;
        if codex.choices.trust_project {
            // Codex looks trust up for each folder from the project's root down.
            let trusted = |folder: &Path| {
                (folder.to_string_lossy().into_owned(), json!({"trust_level": "trusted"}))
            };
            config.insert("projects".into(), project_folders(cwd).await.map(trusted).collect());
        }
        let settings = ThreadSettings {
            // A start that names its directory makes Codex trust it, and write that to the user's
            // configuration. Marking it untrusted would prevent that, but hide its AGENTS.md.
            cwd: (*start != Start::New).then(|| cwd_text.into()),
            model: asked.model.clone(),
            sandbox: permissions.sandbox,
            approval_policy: permissions.approval_policy,
            approvals_reviewer: permissions.reviewer,
            developer_instructions: None,
            config,
        };
        Ok(Self {
            cwd: cwd.clone(),
            start: start.clone(),
            settings,
            instructions: asked.instructions.as_deref().map(Instructions::new),
            permissions,
            effort: asked.effort.clone(),
            background_work: asked.background_work == Some(true),
            unarchive: codex.choices.unarchive,
        })
    }

    pub(crate) async fn open(&self, client: &Client) -> Result<OpenedThread, Error> {
        let mut settings = self.settings.clone();
        if let Some(instructions) = &self.instructions {
            settings.developer_instructions =
                Some(instructions.after_the_users(client, &self.cwd).await?);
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
        self.check(&opened).await?;
        if let Some(instructions) = self.instructions.as_ref().filter(|_| self.start != Start::New)
        {
            instructions.bring_up_to_date(client, &opened.thread).await?;
        }
        Ok(opened)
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
                if !self.background_work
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

    async fn check(&self, opened: &OpenedThread) -> Result<(), Error> {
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
        let asked = self.comparable(self.permissions.clone()).await;
        let got = self.comparable(opened.permissions()).await;
        if asked != got {
            return differs(Code::PermissionMismatch, "permissions", &json!(asked), &json!(got));
        }
        if let Some(asked) = self.settings.model.as_ref().filter(|asked| *asked != model) {
            return differs(Code::HostRefused, "model", asked, model);
        }
        let effort = reasoning_effort.as_deref().unwrap_or("none");
        if let Some(asked) = self.effort.as_ref().filter(|asked| *asked != effort) {
            return differs(Code::HostRefused, "effort", asked, &effort);
        }
        if thread.status == ThreadStatus::Active && !self.background_work {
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

async fn config(
    asked: &HostSettings,
    permissions: &CodexPermissions,
) -> Result<Map<String, Value>, Error> {
    let mut config = Map::new();
    let mut set = |key: &str, value: Value| config.insert(key.to_owned(), value);
    if permissions.sandbox == Some(Sandbox::WorkspaceWrite) {
        let sandbox = json!({
            "writable_roots": permissions.writable_roots,
            "network_access": permissions.network_access,
            "exclude_slash_tmp": permissions.exclude_slash_tmp,
            "exclude_tmpdir_env_var": permissions.exclude_tmpdir_env_var,
        });
        set("sandbox_workspace_write", sandbox);
    }
    if let Some(effort) = &asked.effort {
        set("model_reasoning_effort", json!(effort));
    }
    if asked.background_work != Some(true) {
        set("features.goals", json!(false));
        set("agents.enabled", json!(false));
    }
    if let Some(path) = &asked.mcp_config {
        let servers = read_mcp_servers(path).await?.into_iter().map(mcp_server);
        set("mcp_servers", Value::Object(servers.collect::<Result<_, _>>()?));
    }
    Ok(config)
}

fn mcp_server((name, server): (String, McpServer)) -> Result<(String, Value), Error> {
    if server.transport.as_deref() == Some("sse") {
        let message = format!("codex does not support the sse transport of MCP server {name:?}");
        return Err(Error::new(Code::Unsupported, message));
    }
    // Unless it is required, a server that fails to start is only left out.
    let config = match server.command {
        Some(command) => {
            json!({"command": command, "args": server.args, "env": server.env, "required": true})
        }
        None => json!({"url": server.url, "http_headers": server.headers, "required": true}),
    };
    Ok((name, config))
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
