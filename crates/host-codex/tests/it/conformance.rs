//! The rules that every host must pass through a session.

use collab_testkit::{Sealed, conformance::host::Stage};
use host_codex::{ApprovalPolicy, CodexPermissions, Sandbox};

fn fresh() -> Stage {
    let sealed = Sealed::new();
    let host = crate::support::codex(&sealed);
    let may_write = CodexPermissions::new()
        .approval_policy(ApprovalPolicy::Never)
        .sandbox(Sandbox::WorkspaceWrite)
        .exclude_slash_tmp(true);
    Stage::sealed(sealed, host, may_write)
}

collab_testkit::host_conformance!(fresh);
