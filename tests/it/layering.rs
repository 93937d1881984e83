//! The layout's rules: which crate may depend on what. Dev-dependencies are free.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each crate of the workspace, and the others that it may depend on.
const MAY_USE: [(&str, &[&str]); 15] = [
    ("proc-group", &[]),
    ("collab-core", &["proc-group"]),
    ("harness-session", &["proc-group", "collab-core"]),
    ("host-acp", &["proc-group", "collab-core", "harness-session"]),
    ("host-claude", &["proc-group", "collab-core", "harness-session"]),
    ("host-codex", &["proc-group", "collab-core", "harness-session"]),
    ("collab-store", &["proc-group", "collab-core"]),
    ("collab-git", &["proc-group", "collab-core"]),
    ("collab-plan", &["proc-group", "collab-core", "harness-session", "collab-git"]),
    ("collab-api", &["proc-group", "collab-core", "harness-session", "collab-plan"]),
    ("collab-mcp", &["collab-core", "harness-session", "collab-plan", "collab-api"]),
    ("collab-server", &["collab-core", "harness-session", "collab-plan", "collab-api"]),
    ("collab-testkit", &["proc-group", "collab-core", "harness-session"]),
    (
        "harness-collab",
        &[
            "proc-group",
            "collab-core",
            "harness-session",
            "host-acp",
            "host-claude",
            "host-codex",
            "collab-store",
            "collab-git",
            "collab-plan",
            "collab-api",
            "collab-mcp",
            "collab-server",
        ],
    ),
    ("xtask", &[]),
];

fn cargo(arguments: &str) -> String {
    let output =
        Command::new(env!("CARGO")).args(arguments.split(' ')).current_dir(ROOT).output().unwrap();
    assert!(
        output.status.success(),
        "cargo {arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The crates in a build of `selection` that `wanted` accepts, however deep they are.
fn linked(selection: &str, wanted: fn(&str) -> bool) -> BTreeSet<String> {
    let tree = cargo(&format!("tree --locked --edges normal --prefix none --package {selection}"));
    tree.lines()
        .filter_map(|line| line.split(' ').next())
        .filter(|name| wanted(name))
        .map(str::to_owned)
        .collect()
}

fn is_database(name: &str) -> bool {
    ["sqlite", "postgres", "mysql", "sqlx", "diesel"].iter().any(|word| name.contains(word))
}

fn is_clap(name: &str) -> bool {
    name.starts_with("clap")
}

#[test]
fn arrows_point_down_only() {
    let metadata: Value =
        serde_json::from_str(&cargo("metadata --format-version 1 --no-deps")).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    let name = |package: &Value| package["name"].as_str().unwrap().to_owned();
    let ours: BTreeSet<_> = packages.iter().map(name).collect();
    assert_eq!(
        ours,
        MAY_USE.map(|(name, _)| name.to_owned()).into(),
        "every crate needs its row in MAY_USE"
    );

    for (user, allowed) in MAY_USE {
        let package = packages.iter().find(|package| package["name"] == user).unwrap();
        let dependencies =
            package["dependencies"].as_array().unwrap().iter().filter(|edge| edge["kind"] != "dev");
        for used in dependencies.map(name).filter(|used| ours.contains(used)) {
            assert!(allowed.contains(&used.as_str()), "{user} may not depend on {used}");
        }
    }
}

#[test]
fn only_the_store_links_a_database() {
    assert!(
        linked("collab-store", is_database).contains("rusqlite"),
        "the check must know a database"
    );
    assert_eq!(
        linked("harness-collab --all-features --prune collab-store", is_database),
        BTreeSet::new()
    );
    assert_eq!(linked("harness-collab --no-default-features", is_database), BTreeSet::new());
}

#[test]
fn the_facade_links_clap_only_with_cli() {
    assert!(linked("harness-collab", is_clap).contains("clap"), "the check must know clap");
    assert_eq!(
        linked("harness-collab --no-default-features --features claude,codex,sqlite", is_clap),
        BTreeSet::new()
    );
    assert_eq!(linked("collab-store --all-features", is_clap), BTreeSet::new());
}

#[test]
fn the_other_crates_link_no_database_and_no_clap() {
    for (name, _) in
        MAY_USE.iter().filter(|(name, _)| !["harness-collab", "collab-store"].contains(name))
    {
        let heavy =
            linked(&format!("{name} --all-features"), |name| is_database(name) || is_clap(name));
        assert!(heavy.is_empty(), "{name} links {heavy:?}");
    }
}

#[test]
fn sessions_and_plans_name_no_vendor() {
    let mentions =
        |name: &str| vendor_mentions(&Path::new(ROOT).join("crates").join(name).join("src"));
    assert!(!mentions("host-codex").is_empty(), "the check must know a vendor");
    assert_eq!(mentions("harness-session"), Vec::<String>::new());
    assert_eq!(mentions("collab-plan"), Vec::<String>::new());
}

/// `file:line` for each line under `path` that names a vendor.
fn vendor_mentions(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| vendor_mentions(&entry.unwrap().path()))
            .collect();
    }
    let source = fs::read_to_string(path).unwrap().to_lowercase();
    let names_vendor = |line: &str| {
        ["claude", "anthropic", "codex", "openai"].iter().any(|word| line.contains(word))
    };
    let lines = source.lines().zip(1..).filter(|(line, _)| names_vendor(line));
    lines.map(|(_, number)| format!("{}:{number}", path.display())).collect()
}
