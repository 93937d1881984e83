//! Reading Codex's files without starting it.

use std::{fs, path::Path};

use collab_core::Code;
use collab_testkit::Sealed;
use harness_session::{
    Settings,
    host::{Host, Start},
};
use host_codex::{ApprovalPolicy, Codex, CodexPermissions, Sandbox};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use crate::support::{Link, codex};

const ID: &str = "01900000-0000-7000-8000-00000000abcd";

#[tokio::test]
async fn inspect_gives_the_last_settings_and_whether_the_holder_lives() {
    let sealed = Sealed::new();
    let codex = codex(&sealed);
    let mut link = Link::new(&codex, &sealed).await;
    link.run("hello").await;
    let id = link.close().await;
    assert_eq!(codex.inspect(&id).await.unwrap().owner, None);

    let permissions =
        CodexPermissions::new().approval_policy(ApprovalPolicy::Never).network_access(true);
    let settings = Settings::new().model("other").permissions(permissions);
    let mut link = Link::open(&codex, &sealed, Start::Resume(id.clone()), settings).await.unwrap();
    link.run("again").await;
    let found = codex.inspect(&id.to_uppercase()).await.unwrap();
    assert_eq!(
        (found.cwd.as_deref(), found.model.as_deref()),
        (Some(sealed.project()), Some("other"))
    );
    let permissions: CodexPermissions = found.permissions.to_typed("codex").unwrap();
    assert_eq!(
        (permissions.approval_policy, permissions.sandbox, permissions.network_access),
        (Some(ApprovalPolicy::Never), Some(Sandbox::WorkspaceWrite), Some(true))
    );
    let server = link.connection.tree().identity().unwrap().leader().pid();
    assert_eq!(found.owner.map(|owner| (owner.pid, owner.alive)), Some((Some(server), Some(true))));

    link.kill().await;
    assert_eq!(codex.inspect(&id).await.unwrap().owner.unwrap().alive, Some(false));

    let mut newer = Link::new(&codex, &sealed).await;
    newer.run("hello").await;
    let listed = async |limit| {
        codex
            .conversations(limit)
            .await
            .unwrap()
            .into_iter()
            .map(|it| it.native_id)
            .collect::<Vec<_>>()
    };
    assert_eq!(listed(usize::MAX).await, [newer.id(), id]);
    assert_eq!(listed(1).await, [newer.id()]);
}

#[tokio::test]
async fn an_id_is_checked_before_it_meets_a_path_and_an_unused_home_is_empty() {
    let home = tempfile::tempdir().unwrap();
    let codex = Codex::new().binary("/no/such/codex").home(home.path());
    for id in ["", "../../config", "*"] {
        assert_eq!(codex.inspect(id).await.unwrap_err().code(), Code::InvalidArgument);
    }
    assert_eq!(codex.inspect(ID).await.unwrap_err().code(), Code::UnknownConversation);
    assert_eq!(codex.conversations(5).await.unwrap(), []);
}

#[derive(Debug, Clone)]
enum Line {
    Context(u8),
    CutContext(usize),
    /// Another record, of this size, that quotes a context.
    Quote(usize),
    Nested(usize),
    Bytes(Vec<u8>),
}

fn context(number: u8) -> String {
    let payload = json!({"cwd": format!("/{number}"), "approval_policy": {"later": []}, "new": 1});
    json!({"type": "turn_context", "payload": payload}).to_string()
}

impl Line {
    fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Context(number) => context(*number).into(),
            Self::CutContext(at) => context(0).as_bytes()[..at % context(0).len()].into(),
            Self::Quote(size) => {
                let payload = json!({"cwd": "/quoted", "text": context(0) + &"x".repeat(*size)});
                json!({"type": "from_a_later_version", "payload": payload}).to_string().into()
            }
            Self::Nested(depth) => format!(
                r#"{{"type":"turn_context","payload":{{"sandbox_policy":{}"#,
                "[".repeat(*depth)
            )
            .into(),
            Self::Bytes(bytes) => bytes.clone(),
        }
    }
}

fn line() -> impl Strategy<Value = Line> {
    prop_oneof![
        any::<u8>().prop_map(Line::Context),
        any::<usize>().prop_map(Line::CutContext),
        (0..150_000_usize).prop_map(Line::Quote),
        (65_300..65_600_usize).prop_map(Line::Quote),
        (0..100_000_usize).prop_map(Line::Nested),
        prop::collection::vec(any::<u8>(), 0..40).prop_map(Line::Bytes),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

    #[test]
    fn the_last_whole_context_is_found_whatever_surrounds_it(
        lines in prop::collection::vec(line(), 0..10),
        ending in prop::sample::select(&["\n", "\r\n", "\n\n"][..]),
        bom in prop::sample::select(&["", "\u{feff}"][..]),
    ) {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("sessions/2026/01/01");
        fs::create_dir_all(&folder).unwrap();
        let meta = format!("{bom}{}", json!({"type": "session_meta", "payload": {"cwd": "/meta"}}));
        let all: Vec<_> = [meta.into_bytes()].into_iter().chain(lines.iter().map(Line::bytes)).collect();
        fs::write(folder.join(format!("rollout-2026-01-01T00-00-00-{ID}.jsonl")), all.join(ending.as_bytes())).unwrap();

        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let found = runtime.block_on(Codex::new().home(home.path()).inspect(ID)).unwrap();
        let last = lines.iter().rev().find_map(|line| match line {
            Line::Context(number) => Some(format!("/{number}")),
            _ => None,
        });
        prop_assert_eq!(found.cwd.as_deref(), Some(Path::new(last.as_deref().unwrap_or("/meta"))));
    }
}
