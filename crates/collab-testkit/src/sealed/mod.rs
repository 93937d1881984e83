//! A place where a real host reaches nothing but the scripted model.

mod acp;
mod hosts;
mod processes;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use tempfile::TempDir;

pub use processes::Process;

use crate::ScriptedModel;

/// A scratch home and project for the real hosts, with a [`ScriptedModel`] as their model.
///
/// What runs with [`env`](Self::env) alone sees none of your accounts or settings, and the hosts connect only to the
/// model. This is configuration and no sandbox: a command that the script runs has your rights.
///
/// Dropping it, also in a failed test, kills its [`processes`](Self::processes) and removes its folder.
#[derive(Debug)]
pub struct Sealed {
    model: ScriptedModel,
    hosts: PathBuf,
    root: PathBuf,
    home: PathBuf,
    project: PathBuf,
    retries: u32,
    /// The variable that gives Claude Code its placeholder for a login.
    claude_login: &'static str,
    agents_variables: Vec<(String, String)>,
    _folder: TempDir,
}

impl Sealed {
    /// Seals the hosts in the folder that `COLLAB_TEST_HOSTS` names, or else in `hosts` in Cargo's target directory.
    ///
    /// # Panics
    ///
    /// If the hosts are not installed there, saying how to install them, and as [`with_hosts`](Self::with_hosts).
    #[expect(clippy::new_without_default, reason = "it starts a server and may panic")]
    pub fn new() -> Self {
        Self::with_hosts(hosts::locate())
    }

    /// Seals the hosts that [`install_hosts`](crate::install_hosts) put into `dir`.
    ///
    /// # Panics
    ///
    /// If a host or `git` is missing, or the scratch folder cannot be made.
    pub fn with_hosts(dir: impl AsRef<Path>) -> Self {
        Self::create(hosts::verified(dir.as_ref()))
            .unwrap_or_else(|error| panic!("cannot seal the hosts: {error}"))
    }

    /// Lets the hosts repeat a failed model request this many times, as `@@flaky` needs. The default is 0.
    ///
    /// # Panics
    ///
    /// If Codex's configuration cannot be written.
    #[must_use]
    pub fn with_retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self.configure_codex().expect("cannot write Codex's configuration");
        self
    }

    /// Makes Claude Code take its placeholder login for a subscription instead of an API key. Only then does it
    /// report when a rate limit resets.
    #[must_use]
    pub fn with_claude_subscription(mut self) -> Self {
        self.claude_login = "CLAUDE_CODE_OAUTH_TOKEN";
        self
    }

    /// Also seals `"gemini"`, `"opencode"` or `"qwen"`, and puts it on the `PATH`.
    ///
    /// # Panics
    ///
    /// If [`install_acp_agent`](crate::install_acp_agent) has not put it beside the hosts.
    #[must_use]
    pub fn with_acp_agent(mut self, name: &str) -> Self {
        let (file, settings, variables) = acp::setup(name, &self.model.url());
        let (file, program) = (self.home.join(file), self.hosts.join(name).join("bin").join(name));
        assert!(
            program.is_file(),
            "{name} is not installed; run `cargo xtask hosts --install-only`"
        );
        fs::create_dir_all(file.with_file_name(""))
            .and_then(|()| fs::write(file, settings.to_string()))
            .and_then(|()| std::os::unix::fs::symlink(program, self.root.join("bin").join(name)))
            .unwrap_or_else(|error| panic!("cannot seal {name}: {error}"));
        self.agents_variables.extend(variables);
        self
    }

    /// The model that the hosts talk to.
    pub fn model(&self) -> &ScriptedModel {
        &self.model
    }

    /// The scratch `HOME`. Claude Code keeps its files in `.claude` there, and Codex in `.codex`.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// A git repository to work in, on the branch `main` with one empty commit.
    pub fn project(&self) -> &Path {
        &self.project
    }

    /// The native binary of `"claude"` or `"codex"`.
    ///
    /// # Panics
    ///
    /// On any other name.
    pub fn binary(&self, host: &str) -> PathBuf {
        assert!(hosts::NAMES.contains(&host), "the hosts are {:?}, not {host:?}", hosts::NAMES);
        self.hosts.join("bin").join(host)
    }

    /// A new executable that runs a shell script, to give an adapter in the place of a host's binary.
    ///
    /// In the script, `claude` and `codex` are the sealed hosts, so `exec claude "$@"` changes nothing.
    ///
    /// # Panics
    ///
    /// If it cannot be written.
    pub fn wrapper(&self, script: &str) -> PathBuf {
        let path = self.root.join(format!("wrapper-{}", uuid::Uuid::new_v4()));
        crate::executable::write(&path, &format!("#!/bin/sh\n{script}\n"))
            .unwrap_or_else(|error| panic!("cannot make a wrapper: {error}"));
        path
    }

    /// The Node.js script that `npm install` gives users as `codex`. The sealed `PATH` has `node` for it.
    pub fn codex_launcher(&self) -> PathBuf {
        self.hosts.join("node_modules/@openai/codex/bin/codex.js")
    }

    /// The whole environment for a host, or for a program that starts hosts. Clear all other variables first.
    ///
    /// `PATH` starts with the sealed hosts, so `claude` and `codex` never mean another installation.
    pub fn env(&self) -> Vec<(String, String)> {
        let text = |path: &Path| path.display().to_string();
        let path = format!("{}/bin:{}/bin:/usr/bin:/bin", text(&self.hosts), text(&self.root));
        let variables = [
            ("PATH", path),
            ("HOME", text(&self.home)),
            ("TMPDIR", text(&self.root.join("tmp"))),
            ("USER", "tester".into()),
            ("LANG", "C.UTF-8".into()),
            ("TERM", "dumb".into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("CODEX_HOME", text(&self.home.join(".codex"))),
            ("ANTHROPIC_BASE_URL", self.model.url()),
            (self.claude_login, "scripted-model-needs-no-key".into()),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
            ("CLAUDE_CODE_MAX_RETRIES", self.retries.to_string()),
            ("DISABLE_AUTOUPDATER", "1".into()),
        ];
        let variables = variables.into_iter().map(|(name, value)| (name.to_owned(), value));
        variables.chain(self.agents_variables.clone()).collect()
    }

    /// A command that runs in [`project`](Self::project) with only [`env`](Self::env).
    ///
    /// `"claude"` and `"codex"` are the sealed hosts.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env()).current_dir(&self.project);
        command
    }

    /// The live processes whose working directory or `HOME` is in this seal's folder. Zombies are not live.
    ///
    /// # Panics
    ///
    /// Where there is no `/proc`, as on macOS: an empty list would pass for proof.
    pub fn processes(&self) -> Vec<Process> {
        processes::under(&self.root).expect("cannot list processes: it takes Linux's /proc")
    }

    fn create(hosts: PathBuf) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("sealed-").tempdir()?;
        // The kernel and the hosts report resolved paths.
        let root = folder.path().canonicalize()?;
        for name in ["bin", "tmp", "home/.codex", "project"] {
            fs::create_dir_all(root.join(name))?;
        }
        // Linked one by one, because their own folders may hold the user's `claude` or `codex`.
        for tool in ["git", "node"] {
            if let Ok(path) = which::which(tool) {
                std::os::unix::fs::symlink(path, root.join("bin").join(tool))?;
            }
        }
        let (home, project) = (root.join("home"), root.join("project"));
        let sealed = Self {
            model: ScriptedModel::start(),
            hosts,
            root,
            home,
            project,
            retries: 0,
            claude_login: "ANTHROPIC_API_KEY",
            agents_variables: Vec::new(),
            _folder: folder,
        };
        sealed.configure_codex()?;
        sealed.create_repository()?;
        Ok(sealed)
    }

    fn configure_codex(&self) -> io::Result<()> {
        let config = format!(
            r#"model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false

[analytics]
enabled = false

[features]
plugins = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = {retries}
"#,
            url = self.model.url(),
            retries = self.retries,
        );
        fs::write(self.home.join(".codex/config.toml"), config)
    }

    fn create_repository(&self) -> io::Result<()> {
        // With maintenance on, a commit leaves a detached process behind.
        let config = "[user]\nname = tester\nemail = tester@example.invalid\n\
                      [init]\ndefaultBranch = main\n[maintenance]\nauto = false\n";
        fs::write(self.home.join(".gitconfig"), config)?;
        for arguments in [&["init"][..], &["commit", "--allow-empty", "--message=Start"]] {
            let output = self.command("git").args(arguments).output();
            let output = output.map_err(|error| {
                io::Error::new(error.kind(), format!("cannot run git: {error}"))
            })?;
            if !output.status.success() {
                return Err(io::Error::other(format!(
                    "git failed: {}",
                    String::from_utf8_lossy(&output.stderr)
                )));
            }
        }
        Ok(())
    }
}

impl Drop for Sealed {
    fn drop(&mut self) {
        processes::kill_under(&self.root);
    }
}
