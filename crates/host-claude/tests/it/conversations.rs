//! Inspecting, listing, holding and forking conversations.

use std::fs;

use collab_core::Code;
use collab_testkit::Sealed;
use harness_session::{
    Settings,
    host::{Host, Start},
};
use host_claude::PermissionMode;
use serde_json::{Value, json};

use crate::support::{Driver, claude};

#[tokio::test]
async fn a_live_holder_blocks_a_resume_and_a_stale_or_reused_pid_does_not() {
    let sealed = Sealed::new();
    let claude = claude(&sealed);
    let mut host = Driver::new(&sealed).await;
    host.run("@@say hi").await;
    let id = host.id();
    let alive = async || claude.inspect(&id).await.unwrap().owner.unwrap().alive;
    let resume = async || {
        Driver::open(&claude, &sealed, Start::Resume(id.to_uppercase()), Settings::new()).await
    };

    // The host does not wait for its note to be written.
    let noted = async { while claude.inspect(&id).await.unwrap().owner.is_none() {} };
    tokio::time::timeout(collab_testkit::HANG_GUARD, noted).await.unwrap();
    assert_eq!(alive().await, Some(true));
    assert_eq!(resume().await.err().unwrap().code(), Code::ConversationInUse);
    let pid = claude.inspect(&id).await.unwrap().owner.unwrap().pid.unwrap();
    host.kill().await;
    assert_eq!(alive().await, Some(false));

    let path = sealed.home().join(format!(".claude/sessions/{pid}.json"));
    let note: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    for (field, value, expected) in [
        ("pidDomain", json!("linux:0:pid:[1]"), None),
        ("pid", json!(std::process::id()), Some(false)),
    ] {
        let mut note = note.clone();
        note[field] = value;
        fs::write(&path, note.to_string()).unwrap();
        assert_eq!(alive().await, expected, "{field}");
    }
    fs::write(&path, format!("{note}\"waiting\"}}")).unwrap();
    assert_eq!(alive().await, Some(false), "a note that has not been shortened yet counts");
    assert_eq!(resume().await.unwrap().id(), id);
}

#[tokio::test]
async fn the_files_tell_the_last_settings_without_a_host() {
    let sealed = Sealed::new();
    let home = sealed.home().join("elsewhere");
    let claude = claude(&sealed).home(&home);
    fs::create_dir(sealed.project().join("sub")).unwrap();
    let run = async |start, settings, prompt: &str| {
        let mut host = Driver::open(&claude, &sealed, start, settings).await.unwrap();
        host.run(prompt).await;
        host.close().await
    };
    let older = run(Start::New, Settings::new(), "@@say one").await;
    let newer = run(Start::New, Settings::new(), "@@say two").await;
    let settings =
        Settings::new().model("claude-sonnet-4-6").permissions(PermissionMode::AcceptEdits);
    run(Start::Resume(older.clone()), settings, "@@run cd sub").await;

    let reader = claude.binary("/nonexistent");
    let found = reader.inspect(&older).await.unwrap();
    assert!(found.path.starts_with(&home) && found.updated_at.is_some() && found.owner.is_none());
    assert_eq!(
        (found.cwd.as_deref(), found.model.as_deref()),
        (Some(sealed.project()), Some("claude-sonnet-4-6"))
    );
    assert_eq!(found.permissions, PermissionMode::AcceptEdits.into());

    fs::write(found.path.with_file_name("notes.jsonl"), "{}").unwrap();
    fs::write(home.join("projects/.DS_Store"), "").unwrap();
    let listed = reader.conversations(5).await.unwrap();
    assert_eq!(listed.iter().map(|each| &each.native_id).collect::<Vec<_>>(), [&older, &newer]);
    assert_eq!(reader.conversations(1).await.unwrap(), [found]);

    let unknown = reader.inspect("00000000-0000-4000-8000-000000000000").await;
    assert_eq!(unknown.unwrap_err().code(), Code::UnknownConversation);
    for id in ["notes", "../notes", "--help", ""] {
        assert_eq!(reader.inspect(id).await.unwrap_err().code(), Code::InvalidArgument);
    }
}

#[tokio::test]
async fn a_fork_that_was_never_saved_is_made_again_at_the_same_point() {
    let sealed = Sealed::new();
    let mut parent = Driver::new(&sealed).await;
    parent.run("@@say before").await;
    let fork = async |parent, point| {
        Driver::with(&sealed, Start::Fork { parent, point }, Settings::new()).await
    };
    let point = fork(parent.id(), None).await.opened().fork_point.clone();
    parent.run("@@say after").await;

    let mut again = fork(parent.id(), point).await;
    again.run("@@say forked").await;
    assert_eq!(
        sealed.model().requests().last().unwrap().directives(),
        ["@@say before", "@@say forked"]
    );
}
