//! The one builder through which `git`, checks and `setup` are run.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use collab_core::{Code, Error, store::STORE_VARIABLES};
use proc_group::{Captured, Command, Exit, Grace, Limits, Scope, SpawnError};

use crate::{Result, files, guard::Guard};

/// What our own steps need, whatever the user has configured.
const CONFIG: [&str; 10] = [
    "core.fsmonitor=false",
    "core.fsync=committed,reference",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "core.splitIndex=false",
    "checkout.workers=0",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "i18n.commitEncoding=UTF-8",
];

/// These would send git to another repository, as when we are started from a hook, or change what
/// a pathspec means. The last one names a terminal for a signer to ask on.
const MISLEADING: [&str; 17] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GLOB_PATHSPECS",
    "GIT_GRAFT_FILE",
    "GIT_ICASE_PATHSPECS",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_NAMESPACE",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
    "GPG_TTY",
];

/// Waits for a line, so that nothing runs before the guard names the tree.
const GATE: &str = r#"read -r _ && exec "$@" 2>&1 <"$0""#;

/// Enough for a large clone. It only keeps a hung filter from holding up the queue for ever.
const DEFAULT_LIMIT: Duration = Duration::from_secs(30 * 60);
/// How often a program is started while someone else keeps killing it.
const TRIES: usize = 3;
const MAX_STDOUT: usize = 1 << 30;
const MAX_LINE: usize = 16 << 20;
const TAIL_BYTES: usize = 16 << 10;

/// The variables that every program gets. They may hold secrets, so they are never printed.
#[derive(Clone)]
pub(crate) struct Environment(Arc<[(OsString, OsString)]>);

impl Environment {
    pub(crate) fn new(variables: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let unwanted =
            |name: &OsStr| MISLEADING.iter().chain(STORE_VARIABLES).any(|it| name == *it);
        Self(variables.filter(|(name, _)| !unwanted(name)).collect())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(set, value)| set == name && !value.is_empty())
    }
}

impl std::fmt::Debug for Environment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}

/// A program to run. One with no arguments yet stands for a place in which to run git.
#[derive(Clone)]
#[must_use]
pub(crate) struct Call {
    environment: Environment,
    dir: PathBuf,
    variables: Vec<(String, OsString)>,
    /// The program, and what comes before git's subcommand.
    head: Vec<OsString>,
    args: Vec<OsString>,
    input: Vec<u8>,
    limit: Duration,
    hooks: bool,
    scope: Scope,
    leftovers: Vec<PathBuf>,
}

/// How a guarded program ended.
pub(crate) struct Ended {
    /// Absent if it ran out of time.
    pub exit: Option<Exit>,
    /// The end of both its streams.
    pub output: String,
}

impl Call {
    fn new(environment: &Environment, dir: &Path, program: &str) -> Self {
        Self {
            environment: environment.clone(),
            dir: dir.into(),
            variables: Vec::new(),
            head: vec![program.into()],
            args: Vec::new(),
            input: Vec::new(),
            limit: DEFAULT_LIMIT,
            hooks: true,
            scope: Scope::best(),
            leftovers: Vec::new(),
        }
    }

    pub(crate) fn shell(environment: &Environment, dir: &Path, script: &str) -> Self {
        Self::new(environment, dir, "sh").args(["-c", "--", script])
    }

    pub(crate) fn git(environment: &Environment, dir: &Path) -> Self {
        let git = Self { hooks: false, ..Self::new(environment, dir, "git") };
        let git = git.env("GIT_TERMINAL_PROMPT", "0").env("GIT_OPTIONAL_LOCKS", "0");
        CONFIG.iter().fold(git, |git, setting| git.config(setting))
    }

    /// Git in a checkout that it need not look for, since a `.git` file may have been rewritten.
    pub(crate) fn git_in(environment: &Environment, root: &Path, git_dir: &Path) -> Self {
        Self::git(environment, root).env("GIT_DIR", git_dir).env("GIT_WORK_TREE", root)
    }

    /// A subcommand in this place. The words are ours; whatever else goes through [`Self::arg`].
    pub(crate) fn to(&self, words: &'static str) -> Self {
        self.clone().args(words.split(' '))
    }

    pub(crate) fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub(crate) fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Ends the options, and names paths that are no patterns.
    pub(crate) fn paths(self, paths: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.env("GIT_LITERAL_PATHSPECS", "1").arg("--").args(paths)
    }

    /// Gives paths on stdin, for `-z --stdin`.
    pub(crate) fn listing(self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let ended = |path: &Path| [path.as_os_str().as_bytes(), b"\0"].concat();
        self.input(paths.into_iter().flat_map(|path| ended(path.as_ref())).collect::<Vec<_>>())
    }

    pub(crate) fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub(crate) fn env(mut self, name: impl Into<String>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    pub(crate) fn config(mut self, setting: &'static str) -> Self {
        self.head.extend(["-c".into(), setting.into()]);
        self
    }

    /// Sets a key that may hold any character, which `-c` cannot.
    pub(crate) fn set(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let variable = format!("COLLAB_GIT_{}", self.head.len());
        let parts = ["--config-env=".as_ref(), key.as_ref(), "=".as_ref(), variable.as_ref()];
        self.head.push(parts.into_iter().collect());
        self.env(variable, value)
    }

    /// Uses an index that is ours alone.
    pub(crate) fn index(self, index: &Path) -> Self {
        self.env("GIT_INDEX_FILE", index).own_lock(index)
    }

    /// Says that nobody else writes this file, so a lock on it was left by a killed git of ours.
    pub(crate) fn own_lock(self, file: &Path) -> Self {
        self.clearing(&file.with_added_extension("lock"))
    }

    /// Removes this path before each try.
    pub(crate) fn clearing(mut self, path: &Path) -> Self {
        self.leftovers.push(path.into());
        self
    }

    pub(crate) fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    pub(crate) fn with_hooks(self) -> Self {
        Self { hooks: true, ..self }
    }

    /// Lets a short guarded step finish if this process dies, so that it leaves no lock behind.
    pub(crate) fn outliving_us(self) -> Self {
        Self { scope: Scope::Observed, ..self }
    }

    /// Stdout, if git succeeds.
    pub(crate) async fn bytes(&self) -> Result<Vec<u8>> {
        Ok(self.succeeded().await?.stdout().to_vec())
    }

    /// One line of stdout, such as an object's id.
    pub(crate) async fn line(&self) -> Result<String> {
        self.bytes().await.map(|bytes| line(&bytes))
    }

    /// The paths that `-z` prints.
    pub(crate) async fn list(&self) -> Result<Vec<PathBuf>> {
        Ok(fields(self.succeeded().await?.stdout()).map(files::path).collect())
    }

    /// For a question that git answers with exit code 1 when the answer is no.
    pub(crate) async fn answer(&self) -> Result<Option<Vec<u8>>> {
        let captured = self.capture().await?;
        match captured.exit().and_then(Exit::code) {
            Some(0) => Ok(Some(captured.stdout().to_vec())),
            Some(1) => Ok(None),
            _ => Err(self.failure(&captured)),
        }
    }

    pub(crate) async fn succeeded(&self) -> Result<Captured> {
        let captured = self.capture().await?;
        if captured.success() { Ok(captured) } else { Err(self.failure(&captured)) }
    }

    pub(crate) async fn capture(&self) -> Result<Captured> {
        let mut command = self.command(&self.head[0]);
        command.args(self.words().skip(1));
        let limits = Limits::new(self.limit).max_bytes(MAX_STDOUT);
        let mut tries = 1..TRIES;
        loop {
            self.remove_leftovers().await?;
            let began = Instant::now();
            let captured =
                command.capture_with_input(&self.input, limits).await.map_err(unstarted)?;
            self.log(captured.exit(), began);
            if captured.truncated() {
                return Err(Error::new(Code::GitFailed, "git printed more than 1 GiB"));
            } else if !was_killed(captured.exit()) || tries.next().is_none() {
                return Ok(captured);
            }
        }
    }

    pub(crate) fn failure(&self, captured: &Captured) -> Error {
        self.error(&Ended { exit: captured.exit(), output: captured.stderr_tail() })
    }

    pub(crate) fn error(&self, ended: &Ended) -> Error {
        let verb = self.args.first().map(|verb| verb.to_string_lossy()).unwrap_or_default();
        let (how, output) = (ended.how(self.limit), ended.output.trim());
        Error::new(Code::GitFailed, format!("`git {verb}` {how}: {output}"))
    }

    /// Runs a git that changes what `guard` protects, and requires success.
    pub(crate) async fn change(&self, guard: &Guard) -> Result {
        let ended = self.guarded(guard).await?;
        if ended.is_success() { Ok(()) } else { Err(self.error(&ended)) }
    }

    /// Runs the program so that the next holder of `guard` can stop it.
    pub(crate) async fn guarded(&self, guard: &Guard) -> Result<Ended> {
        let mut command = self.command("sh".as_ref());
        let input = guard.input(&self.input).await?;
        command.args(["-c", GATE]).arg(input).args(self.words()).max_line(MAX_LINE);
        let mut tries = 1..TRIES;
        loop {
            self.remove_leftovers().await?;
            let began = Instant::now();
            let tree = command.spawn().await.map_err(unstarted)?;
            guard.note(Some(tree.identity())).await?;
            // If the gate is dead, its exit says so.
            let _ = tree.write_line("").await;
            let (exit, output) = tree.stdout_tail(self.limit, TAIL_BYTES).await;
            if !tree.stop(Grace::none()).await.into_report().stopped() {
                let message = format!("a process in {} cannot be stopped", self.dir.display());
                return Err(Error::new(Code::ProofInsufficient, message));
            }
            guard.note(None).await?;

            self.log(exit, began);
            if !was_killed(exit) || tries.next().is_none() {
                return Ok(Ended { exit, output });
            }
        }
    }

    /// Gives only the first argument, since a script may hold secrets.
    fn log(&self, exit: Option<Exit>, began: Instant) {
        tracing::debug!(program = ?self.head[0], verb = ?self.args.first(), ?exit, time = ?began.elapsed());
    }

    async fn remove_leftovers(&self) -> Result {
        for path in &self.leftovers {
            files::remove(path).await?;
        }
        Ok(())
    }

    fn words(&self) -> impl Iterator<Item = &OsStr> {
        let no_hooks = ["-c", "core.hooksPath=/dev/null"].into_iter().filter(|_| !self.hooks);
        let (head, args) = (self.head.iter(), self.args.iter());
        head.map(AsRef::as_ref).chain(no_hooks.map(OsStr::new)).chain(args.map(AsRef::as_ref))
    }

    fn command(&self, program: &OsStr) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.environment.0.iter().cloned());
        command.envs(self.variables.iter().cloned()).current_dir(&self.dir).scope(self.scope);
        command
    }
}

impl Ended {
    pub(crate) fn is_success(&self) -> bool {
        self.exit.is_some_and(Exit::success)
    }

    /// Whether it was stopped before it could say how things went.
    pub(crate) fn was_cut_short(&self) -> bool {
        self.exit.is_none() || was_killed(self.exit)
    }

    pub(crate) fn how(&self, limit: Duration) -> String {
        match self.exit {
            Some(exit) => format!("ended with {exit}"),
            None => format!("did not end within {limit:?}"),
        }
    }
}

/// A kill from outside says nothing about the work. A shell reports its child's as 128 and the signal.
fn was_killed(exit: Option<Exit>) -> bool {
    matches!(exit, Some(Exit::Signal(9 | 15) | Exit::Code(137 | 143) | Exit::Unknown))
}

fn unstarted(error: SpawnError) -> Error {
    Error::new(Code::GitFailed, error.to_string()).with_source(error)
}

pub(crate) fn line(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end().to_owned()
}

/// What `-z` separates.
pub(crate) fn fields(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}
