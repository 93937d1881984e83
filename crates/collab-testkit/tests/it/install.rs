//! What `install_hosts` decides without npm. `cargo xtask test` runs the real install.

use std::fs;
use std::io::ErrorKind;

use collab_testkit::{HostVersions, install_hosts};

#[test]
fn only_exact_versions_are_taken() {
    let dir = tempfile::tempdir().unwrap();
    for version in ["", "latest", "^1.2.3", "1.2", "1.2.3-a b", "../elsewhere"] {
        let error = install_hosts(dir.path(), &HostVersions::pinned().codex(version)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{version}: {error}");
    }
}

#[test]
fn the_right_versions_are_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    for (file, content) in [
        ("bin/claude", "kept"),
        ("bin/codex", "kept"),
        ("node_modules/@anthropic-ai/claude-code/package.json", r#"{"version": "0.0.1-a"}"#),
        ("node_modules/@openai/codex/package.json", r#"{"version": "0.0.2-a"}"#),
    ] {
        let path = dir.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    install_hosts(dir.path(), &HostVersions::pinned().claude("0.0.1-a").codex("0.0.2-a")).unwrap();
    assert_eq!(fs::read_to_string(dir.path().join("bin/codex")).unwrap(), "kept");
}
