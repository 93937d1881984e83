//! Scripts for a test to run.

use std::{io, path::Path, process::Command};

/// A child writes it: a file open for writing here could be inherited by another thread's fork, and then cannot be
/// run ("text file busy").
pub(crate) fn write(path: &Path, script: &str) -> io::Result<()> {
    let write = r#"printf %s "$1" >"$0" && chmod +x "$0""#;
    let status = Command::new("sh").args(["-c", write]).arg(path).arg(script).status()?;
    if status.success() { Ok(()) } else { Err(io::Error::other("cannot write its script")) }
}
