//! The rules that every host must pass through a session.

use collab_testkit::{Sealed, conformance::host::Stage};
use host_claude::PermissionMode;

fn fresh() -> Stage {
    let sealed = Sealed::new();
    let host = crate::support::claude(&sealed);
    Stage::sealed(sealed, host, PermissionMode::AcceptEdits)
}

collab_testkit::host_conformance!(fresh);
