//! Which machine this is.

use std::{env, fmt, os::unix::ffi::OsStringExt, sync::LazyLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::os;

/// Names a machine across its boots.
///
/// It is a hash of the system's machine id, or of the host name where there is none. Machines cloned from one image
/// may share that id, and would take each other for an earlier boot: give each its own `PROC_GROUP_MACHINE`.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct MachineId(String);

impl MachineId {
    /// This machine. The environment variable `PROC_GROUP_MACHINE`, unless empty, replaces the system's id.
    pub fn current() -> Self {
        static CURRENT: LazyLock<MachineId> = LazyLock::new(|| {
            let source = env::var_os("PROC_GROUP_MACHINE")
                .filter(|name| !name.is_empty())
                .map(OsStringExt::into_vec)
                .or_else(os::machine_id)
                .unwrap_or_else(|| rustix::system::uname().nodename().to_bytes().to_vec());
            let digest =
                Sha256::new().chain_update("proc-group machine\0").chain_update(source).finalize();
            MachineId(hex::encode(&digest[..16]))
        });
        CURRENT.clone()
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for MachineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
