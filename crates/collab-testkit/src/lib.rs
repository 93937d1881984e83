//! Test agent orchestrators without an account: a scripted model, sealed hosts and a fake host.

mod install;
mod loopback;
mod mcp;
mod model;
mod sealed;
mod waiting;

pub use install::{HostVersions, install_hosts};
pub use mcp::McpServer;
pub use model::{Api, Request, ScriptedModel};
pub use sealed::{Process, Sealed};
pub use waiting::{HANG_GUARD, eventually, skip};
