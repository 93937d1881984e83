//! Installs the real hosts from npm.
//!
//! This file uses only `std`, because the repository's `xtask` includes it by path.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The versions of Claude Code and Codex to install.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostVersions {
    claude: String,
    codex: String,
}

impl HostVersions {
    /// The versions that this release is tested against.
    pub fn pinned() -> Self {
        Self { claude: "2.1.358".to_owned(), codex: "0.177.3".to_owned() }
    }

    /// Takes this exact version of `@anthropic-ai/claude-code` instead.
    #[must_use]
    pub fn claude(self, version: impl Into<String>) -> Self {
        Self { claude: version.into(), ..self }
    }

    /// Takes this exact version of `@openai/codex` instead.
    #[must_use]
    pub fn codex(self, version: impl Into<String>) -> Self {
        Self { codex: version.into(), ..self }
    }

    /// The version of Claude Code.
    pub fn claude_version(&self) -> &str {
        &self.claude
    }

    /// The version of Codex.
    pub fn codex_version(&self) -> &str {
        &self.codex
    }

    fn packages(&self) -> [(&str, &str); 2] {
        [("@anthropic-ai/claude-code", &self.claude), ("@openai/codex", &self.codex)]
    }
}

/// Installs both hosts into `dir` with npm, running no install script. Their binaries appear as `dir/bin/claude` and
/// `dir/bin/codex`.
///
/// It does nothing if those versions are there already, and callers that run at once take turns. It works on Linux
/// and macOS, on x64 and arm64.
///
/// # Errors
///
/// If a version is not exact, if npm is missing or fails, or if `dir` cannot be written.
pub fn install_hosts(dir: impl AsRef<Path>, versions: &HostVersions) -> io::Result<()> {
    let dir = dir.as_ref();
    versions.packages().iter().try_for_each(|(package, version)| check_exact(package, version))?;
    let platform = platform()?;
    let in_dir =
        |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", dir.display()));
    fs::create_dir_all(dir.join("bin")).map_err(in_dir)?;
    let lock = File::open(dir).map_err(in_dir)?;
    lock.lock().map_err(in_dir)?;
    if is_installed(dir, versions) {
        return Ok(());
    }

    // The links go first and come last, so that an install that was cut short is never taken for a whole one.
    for host in ["claude", "codex"] {
        match fs::remove_file(dir.join("bin").join(host)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(in_dir(error)),
            _ => {}
        }
    }
    run_npm(dir, &versions.packages())?;
    let (claude, codex) = (
        format!("@anthropic-ai/claude-code-{}", platform.npm),
        format!("@openai/codex-{}", platform.npm),
    );
    let libc = if cfg!(target_env = "musl") { "-musl" } else { "" };
    link(dir, "claude", &format!("{claude}{libc}/claude"))?;
    link(dir, "codex", &format!("{codex}/vendor/{}/bin/codex", platform.triple))
}

/// The agents that speak the Agent Client Protocol: each one's name, package, pinned version and program.
const ACP_AGENTS: [(&str, &str, &str, &str); 3] = [
    ("gemini", "@google/gemini-cli", "0.72.0", "@google/gemini-cli/bundle/gemini.js"),
    ("opencode", "opencode-ai", "1.19.5", "opencode-PLATFORM/bin/opencode"),
    ("qwen", "@qwen-code/qwen-code", "0.24.4", "@qwen-code/qwen-code/cli-entry.js"),
];

/// Installs the pinned `"gemini"`, `"opencode"` or `"qwen"` beside the hosts in `dir`, as `dir/NAME/bin/NAME`.
///
/// # Errors
///
/// On any other name, and as [`install_hosts`].
pub fn install_acp_agent(dir: impl AsRef<Path>, name: &str) -> io::Result<()> {
    let unknown = || io::Error::new(ErrorKind::InvalidInput, format!("{name:?} is no known agent"));
    let (_, package, version, program) =
        ACP_AGENTS.into_iter().find(|it| it.0 == name).ok_or_else(unknown)?;
    let dir = dir.as_ref().join(name);
    fs::create_dir_all(dir.join("bin"))?;
    let lock = File::open(&dir)?;
    lock.lock()?;
    if dir.join("bin").join(name).is_file() && has(&dir, package, version) {
        return Ok(());
    }
    // It may not be there.
    let _ = fs::remove_file(dir.join("bin").join(name));
    run_npm(&dir, &[(package, version)])?;
    link(&dir, name, &program.replace("PLATFORM", platform()?.npm))
}

fn check_exact(package: &str, version: &str) -> io::Result<()> {
    let (release, suffix) = version.split_once('-').unwrap_or((version, ""));
    let exact = release.split('.').map(|part| part.parse::<u32>().is_ok()).eq([true; 3])
        && suffix.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'));
    if exact {
        return Ok(());
    }
    Err(io::Error::new(
        ErrorKind::InvalidInput,
        format!("{package}: {version:?} is not an exact version, such as 1.2.3"),
    ))
}

struct Platform {
    npm: &'static str,
    triple: &'static str,
}

fn platform() -> io::Result<Platform> {
    let (npm, triple) = match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => ("linux-x64", "x86_64-unknown-linux-musl"),
        ("linux", "aarch64") => ("linux-arm64", "aarch64-unknown-linux-musl"),
        ("macos", "x86_64") => ("darwin-x64", "x86_64-apple-darwin"),
        ("macos", "aarch64") => ("darwin-arm64", "aarch64-apple-darwin"),
        (os, arch) => {
            return Err(io::Error::new(
                ErrorKind::Unsupported,
                format!("cannot install the hosts on {os} {arch}"),
            ));
        }
    };
    Ok(Platform { npm, triple })
}

fn has(dir: &Path, package: &str, version: &str) -> bool {
    fs::read_to_string(dir.join("node_modules").join(package).join("package.json"))
        .is_ok_and(|manifest| manifest.contains(&format!(r#""version": "{version}""#)))
}

fn is_installed(dir: &Path, versions: &HostVersions) -> bool {
    dir.join("bin/claude").is_file()
        && dir.join("bin/codex").is_file()
        && versions.packages().iter().all(|(package, version)| has(dir, package, version))
}

fn run_npm(dir: &Path, packages: &[(&str, &str)]) -> io::Result<()> {
    let packages: Vec<_> =
        packages.iter().map(|(name, version)| format!("{name}@{version}")).collect();
    let output = Command::new("npm")
        .args([
            "install",
            "--ignore-scripts",
            "--include=optional",
            "--save-exact",
            "--no-audit",
            "--no-fund",
        ])
        .args(["--prefix", "."])
        .args(&packages)
        .current_dir(dir)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| {
            let advice = "The hosts are installed with npm, which comes with Node.js \
                          (Debian: `apt-get install npm`; macOS: `brew install node`)";
            io::Error::new(error.kind(), format!("cannot run npm: {error}. {advice}"))
        })?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!(
        "npm could not install {}:\n{}",
        packages.join(" and "),
        stderr.trim_end()
    )))
}

/// The link is relative, so that the folder can be moved or cached.
fn link(dir: &Path, host: &str, binary: &str) -> io::Result<()> {
    let binary = PathBuf::from("node_modules").join(binary);
    if !dir.join(&binary).is_file() {
        let message = format!("npm installed no {host} binary at {}", dir.join(binary).display());
        return Err(io::Error::new(ErrorKind::NotFound, message));
    }
    std::os::unix::fs::symlink(Path::new("..").join(binary), dir.join("bin").join(host))
}
