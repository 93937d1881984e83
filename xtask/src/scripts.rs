//! The tools for what is not Rust: the page, the Python example and the OpenAPI document.

use std::path::PathBuf;

use crate::Result;
use crate::workspace::{step, target_dir, tool};

const PAGE: &str = "crates/collab-server/page";
const PYTHON_TOOLS: &str = "mypy==2.5.0 ruff==0.17.8 schemathesis==4.32.5";

/// The tests look for this beside the hosts.
fn python() -> Result<PathBuf> {
    Ok(target_dir()?.join("python"))
}

pub(crate) fn install_for_page() -> Result {
    step(&mut tool("npm", "ci --ignore-scripts --no-audit --no-fund", PAGE))
}

pub(crate) fn install() -> Result {
    install_for_page()?;
    step(tool("python3", "-m venv", ".").arg(python()?))?;
    let install = format!("install --quiet --disable-pip-version-check {PYTHON_TOOLS}");
    step(&mut tool(python()?.join("bin/pip"), &install, "."))
}

pub(crate) fn lint() -> Result {
    step(&mut tool("npm", "run --silent lint", PAGE))?;
    step(&mut tool("node", "build.js --check", PAGE))?;
    let (ruff, mypy) = (python()?.join("bin/ruff"), python()?.join("bin/mypy"));
    step(&mut tool(&ruff, "check --no-cache --line-length 100 examples", "."))?;
    step(&mut tool(&ruff, "format --check --no-cache --line-length 100 examples", "."))?;
    step(&mut tool(mypy, "--strict --cache-dir /dev/null examples", "."))
}
