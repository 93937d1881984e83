#![doc = include_str!("../README.md")]

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("proc-group supports Linux and macOS; on Windows, use WSL");

#[cfg(anchor)]
mod anchor;
mod capture;
mod command;
mod detached;
mod exit;
mod foreign;
mod grace;
mod identity;
mod launch;
mod lines;
mod machine;
mod members;
mod os;
mod output;
mod owner;
mod pace;
mod process_id;
mod proof;
mod receipt;
mod stderr;
mod stdin;
mod stop;
mod supervisor;
mod tree;
mod wire;

pub use capture::{Captured, Limits};
pub use command::{Command, SpawnError};
pub use detached::Detached;
pub use exit::Exit;
pub use foreign::Foreign;
pub use grace::Grace;
pub use identity::{TreeIdentity, TreeState, inside_tree};
pub use lines::{LineError, Lines};
pub use machine::MachineId;
pub use process_id::{Liveness, ProcessId};
pub use proof::{Process, Scope, Signal, StopProof, StopReport};
pub use tree::{Snapshot, Tree, WrongTree};

/// Locks state that is valid after every single step, so that poisoning means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs work on the process table or the disk away from the runtime's threads.
async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
