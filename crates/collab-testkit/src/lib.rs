//! Test agent orchestrators without an account: a scripted model, sealed hosts and a fake host.
//!
//! The real `claude` and `codex` run in a [`Sealed`] environment, where their model is a [`ScriptedModel`] that does
//! what the prompt's directive says. [`install_hosts`] fetches them, and [`McpServer`] gives them tools to call.
//! A [`FakeHost`] needs no process at all, a [`Puppet`] stands in for a host's binary, and [`conformance`] has the
//! tests that a store or an adapter must pass.
//!
//! ```no_run
//! use collab_testkit::{HostVersions, Sealed, install_hosts};
//!
//! install_hosts("target/hosts", &HostVersions::pinned())?;
//! let sealed = Sealed::with_hosts("target/hosts");
//!
//! let output = sealed.command("claude").args(["-p", "@@run echo hello"]).output()?;
//! assert_eq!(output.stdout, b"ran: hello\n");
//! assert_eq!(sealed.model().times_prompted("@@run echo hello"), 1);
//! # Ok::<(), std::io::Error>(())
//! ```

pub mod conformance;
mod executable;
mod fake;
mod forward;
mod fuzz;
mod install;
mod loopback;
mod mcp;
mod model;
mod postgres;
mod proxy;
mod puppet;
mod sealed;
mod small_disk;
mod waiting;

#[doc(hidden)]
pub use collab_core::store as __store;
pub use fake::{Call, FakeHost, Fault, Method, WeakStop};
pub use fuzz::fuzz;
pub use install::{HostVersions, install_acp_agent, install_hosts};
pub use mcp::McpServer;
pub use model::{ModelApi, Request, ScriptedModel};
pub use postgres::{ClusterOptions, PostgresCluster};
pub use proxy::Proxy;
pub use puppet::{Puppet, PuppetRun};
pub use sealed::{Process, Sealed};
pub use small_disk::SmallDisk;
pub use waiting::{HANG_GUARD, eventually, skip};
