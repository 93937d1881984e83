//! Settings are journaled, checked first, and reach the host at its start.

use std::{collections::HashMap, ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use collab_core::Code;
use collab_testkit::{Call, FakeHost, Fault, Method};
use harness_session::{FailureKind, Permissions, Settings, host::HostEvent};
use serde_json::{Value, json};

use crate::support::*;

fn launched_models(scene: &Scene) -> Vec<Option<String>> {
    let model =
        |call| if let Call::Start(launch) = call { Some(launch.settings.model) } else { None };
    scene.host.calls().into_iter().filter_map(model).collect()
}

#[test]
fn a_change_that_the_host_sees_restarts_it_and_later_turns_inherit_it() {
    play(async |scene| {
        let session = scene.open().await;
        for changes in [Settings::new().time_limit(seconds(9)), Settings::new().model("big")] {
            session.send_with("go", changes).await.unwrap().outcome().await.unwrap();
        }
        session.close().await.unwrap();
        say(&scene.attach(session.id()).await, "inherited").await;
        assert_eq!(launched_models(scene), [None, Some("big".into()), Some("big".into())]);
        assert_eq!(scene.transcript(&session).await.len(), 3);
    });
}

#[test]
fn a_change_that_is_refused_is_not_kept() {
    play(async |scene| {
        let session = scene.open().await;
        say(&session, "one").await;
        let foreign = Permissions::from_typed(&json!({"sandbox": "read-only"}));
        let not_utf8 = Path::new(OsStr::from_bytes(b"\xff"));
        let unstorable = Permissions::from_typed(&HashMap::from([("root", not_utf8)]));
        for (changes, code) in [
            (Settings::new().permissions(foreign), Code::Unsupported),
            (Settings::new().permissions(unstorable), Code::InvalidArgument),
            (Settings::new().extra_directories(["no-such"]), Code::MissingDirectory),
            (Settings::new().mcp_config("Cargo.toml"), Code::InvalidArgument),
            (Settings::new().output_schema(json!({"type": 7})), Code::InvalidArgument),
            (Settings::new().permissions(FakeHost::unasked()), Code::PermissionMismatch),
        ] {
            if code == Code::PermissionMismatch {
                scene.host.fault(Method::Open, Fault::Fail(error(code)));
            }
            assert_eq!(refusal(session.send_with("go", changes).await), code);
        }
        assert_eq!(session.status().await.unwrap().settings, Settings::new());
        assert_eq!(scene.host.times_prompted("go"), 0);
    });
}

#[test]
fn a_change_that_a_resume_brings_and_the_host_refuses_is_not_kept() {
    play(async |scene| {
        let session = scene.open().await;
        say(&session, "one").await;
        session.close().await.unwrap();
        scene.host.fault(Method::Open, Fault::Fail(error(Code::PermissionMismatch)));
        let looser = scene.builder().settings(Settings::new().permissions(FakeHost::unasked()));
        assert_eq!(refusal(looser.resume(session.id()).open().await), Code::PermissionMismatch);
        assert_eq!(session.status().await.unwrap().settings, Settings::new());
    });
}

#[test]
fn an_output_schema_holds_until_it_is_cleared() {
    play(async |scene| {
        let session = scene.detach().await;
        let run = async |prompt, changes| {
            session.send_with(prompt, changes).await.unwrap().outcome().await.unwrap()
        };
        let numbers = Settings::new().output_schema(json!({"type": "number"}));
        assert_eq!(run("@@say 7", numbers).await.output, Some(json!(7)));
        let prose = run("@@say seven", Settings::new()).await;
        assert_eq!(
            (prose.text.as_str(), prose.error.unwrap().kind),
            ("seven", FailureKind::Schema)
        );
        assert!(
            run("@@say seven", Settings::new().output_schema(Value::Null)).await.is_completed()
        );
        assert!(!run("@@say 7", Settings::new().output_schema(json!(false))).await.is_completed());
    });
}

#[test]
fn an_output_schema_cannot_refer_to_a_file() {
    play(async |scene| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, r#"{"type": "number"}"#).unwrap();
        let schema = json!({"$ref": format!("file://{}", file.path().display())});
        let session = scene.open().await;
        let sent = session.send_with("@@say 7", Settings::new().output_schema(schema)).await;
        assert_eq!(refusal(sent), Code::InvalidArgument);
    });
}

#[test]
fn a_session_stays_in_its_real_directory() {
    play(async |scene| {
        assert_eq!(refusal(scene.builder().cwd("no-such").open().await), Code::MissingDirectory);
        let folder = tempfile::tempdir().unwrap();
        let (work, other) = (folder.path().join("work"), folder.path().join("other"));
        std::fs::create_dir(&work).unwrap();
        let session = scene.builder().cwd(&work).open().await.unwrap();
        session.close().await.unwrap();
        let resume = || scene.builder().resume(session.id());
        assert_eq!(refusal(resume().cwd(folder.path()).open().await), Code::ProfileMismatch);

        std::fs::rename(&work, &other).unwrap();
        std::os::unix::fs::symlink(&other, &work).unwrap();
        assert_eq!(refusal(resume().open().await), Code::BindingMismatch);
    });
}

#[test]
fn only_an_idle_session_with_a_history_can_be_forked() {
    play(async |scene| {
        let parent = scene.open_with(Settings::new().model("big")).await;
        let fork = || scene.builder().fork(parent.id());
        assert_eq!(refusal(fork().open().await), Code::NoTurn);
        let turn = hold(&parent).await;
        assert_eq!(refusal(fork().open().await), Code::Busy);
        parent.interrupt(turn.id()).await.unwrap();

        let child = fork().detach(scene.workers.clone()).await.unwrap();
        say(&parent, "trunk").await;
        say(&child, "branch").await;
        assert_eq!(scene.transcript(&child).await, ["@@hold gate", "@@say branch"]);
        assert_eq!(child.status().await.unwrap().settings, Settings::new().model("big"));
    });
}

#[test]
fn a_conversation_that_another_process_holds_cannot_be_adopted() {
    play(async |scene| {
        let holder = scene.open().await;
        say(&holder, "mine").await;
        let id = holder.status().await.unwrap().native_id.unwrap();
        assert_eq!(refusal(scene.builder().adopt(id).open().await), Code::ConversationInUse);
        assert_eq!(
            refusal(scene.builder().adopt("no-such").open().await),
            Code::UnknownConversation
        );
    });
}

#[test]
fn the_binding_follows_a_host_that_moves_to_another_conversation() {
    play(async |scene| {
        let session = scene.open().await;
        scene.host.inject(HostEvent::ConversationChanged("cleared".into())).await;
        settle().await;
        assert_eq!(session.status().await.unwrap().native_id.as_deref(), Some("cleared"));
    });
}
