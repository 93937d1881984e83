//! Permissions, trust, instructions and the rest of what a thread is opened with.

use std::fs;

use collab_core::Code;
use collab_testkit::Sealed;
use harness_session::{
    Permissions, Settings,
    host::{Host, Start},
};
use host_codex::{ApprovalPolicy, Codex, CodexPermissions, Reviewer, Sandbox};
use serde_json::json;

use crate::support::{Link, codex, config_path, configure, last_request, unconfined};

#[test]
fn permissions_are_read_as_people_type_them() {
    assert_eq!(" Workspace_Write ".parse(), Ok(Sandbox::WorkspaceWrite));
    assert_eq!(Reviewer::AutoReview.to_string(), "auto_review");
    let error = "on-failure".parse::<ApprovalPolicy>().unwrap_err();
    assert!(error.message().ends_with("use untrusted, on-request, never"), "{error}");
}

#[test]
fn permissions_that_cannot_hold_are_refused_before_a_start() {
    let refusal = |permissions: Permissions| {
        Codex::new().check(Settings::new().permissions(permissions).for_host()).unwrap_err().code()
    };
    let offline = CodexPermissions::new().sandbox(Sandbox::DangerFullAccess).network_access(false);
    assert_eq!(refusal(offline.into()), Code::InvalidArgument);
    assert_eq!(
        refusal(CodexPermissions::new().writable_roots(["out"]).into()),
        Code::InvalidArgument
    );
    assert_eq!(refusal(Permissions::from_typed(&json!({"mode": "plan"}))), Code::Unsupported);
}

#[tokio::test]
async fn the_sandbox_holds_on_start_resume_and_fork() {
    let sealed = Sealed::new();
    configure(&sealed, "sandbox_mode = \"danger-full-access\"", "");
    let [root, extra, outside] = ["root", "extra", "outside"].map(|name| sealed.home().join(name));
    for folder in [&root, &extra, &outside] {
        fs::create_dir(folder).unwrap();
    }
    let permissions = CodexPermissions::new()
        .approval_policy(ApprovalPolicy::Never)
        .writable_roots([&root, &root, sealed.project()])
        .network_access(true)
        .exclude_slash_tmp(true)
        .exclude_tmpdir_env_var(true);
    let settings = Settings::new().permissions(permissions).extra_directories([&extra]);

    let mut id = String::new();
    for name in ["start", "resume", "fork"] {
        let start = match name {
            "start" => Start::New,
            "resume" => Start::Resume(id),
            _ => Start::Fork { parent: id, point: None },
        };
        let mut link = Link::open(&codex(&sealed), &sealed, start, settings.clone()).await.unwrap();
        let reported: CodexPermissions =
            link.opened.as_ref().unwrap().permissions.to_typed("codex").unwrap();
        assert_eq!(
            (reported.sandbox, reported.network_access),
            (Some(Sandbox::WorkspaceWrite), Some(true))
        );
        link.run(&format!("@@run touch ~/root/{name} ~/extra/{name} ~/outside/{name}")).await;
        assert_eq!(
            [&root, &extra, &outside].map(|it| it.join(name).exists()),
            [true, true, false],
            "{name}"
        );
        id = link.close().await;
    }
}

#[tokio::test]
async fn agents_md_reaches_the_model_and_only_a_trusted_project_configures_codex() {
    let sealed = Sealed::new();
    let (project, inner) = (sealed.project(), sealed.project().join("inner"));
    fs::create_dir(project.join(".codex")).unwrap();
    fs::create_dir(&inner).unwrap();
    fs::write(project.join("AGENTS.md"), "house-rules").unwrap();
    fs::write(project.join(".codex/config.toml"), "developer_instructions = \"project-config\"")
        .unwrap();
    let users = fs::read(config_path(&sealed)).unwrap();

    for (cwd, trusted) in [(project, false), (project, true), (&inner, true)] {
        let codex = codex(&sealed).trust_project(trusted);
        let mut link = Link::start(&codex, cwd.into(), Start::New, Settings::new()).await;
        link.connection.open().await.unwrap();
        link.run("hello").await;
        assert!(last_request(&sealed).contains("house-rules"));
        assert_eq!(last_request(&sealed).contains("project-config"), trusted, "in {cwd:?}");
        assert_eq!(fs::read(config_path(&sealed)).unwrap(), users);
    }
}

#[tokio::test]
async fn instructions_are_added_once_and_change_on_resume_as_do_model_and_effort() {
    let sealed = Sealed::new();
    configure(&sealed, "developer_instructions = \"the-users-own\"", "");
    let models = codex(&sealed).models().await.unwrap();
    assert_eq!(sealed.processes(), []);
    let listed = models.iter().find(|model| model.is_default).unwrap();
    assert!(listed.efforts.contains(&"high".to_owned()), "{listed:?}");

    let mut start = Start::New;
    for (model, effort, rule) in [
        ("scripted", "low", "rule-one"),
        ("scripted", "high", "rule-one"),
        (&*listed.id, "high", "rule-two"),
        (&*listed.id, "low", "rule-two"),
    ] {
        let settings = Settings::new().model(model).effort(effort).instructions(rule);
        let mut link = Link::open(&codex(&sealed), &sealed, start, settings).await.unwrap();
        link.run("hello").await;
        let request = sealed.model().requests().pop().unwrap();
        assert_eq!(
            (request.model(), &request.json().unwrap()["reasoning"]["effort"]),
            (model, &json!(effort))
        );
        assert_eq!(last_request(&sealed).matches(rule).count(), 1, "{rule} on {model}");
        assert!(last_request(&sealed).contains("the-users-own"));
        start = Start::Resume(link.close().await);
    }

    let Start::Resume(parent) = start else { unreachable!() };
    for start in [Start::New, Start::Fork { parent, point: None }] {
        let settings = Settings::new().model(&listed.id).instructions("rule-three");
        Link::open(&codex(&sealed), &sealed, start, settings).await.unwrap().run("hello").await;
        assert_eq!(last_request(&sealed).matches("rule-three").count(), 1);
    }
}

#[tokio::test]
async fn a_held_thread_is_refused_and_an_archived_one_resumes_only_if_asked() {
    let sealed = Sealed::new();
    let codex = unconfined(&sealed);
    let mut link = Link::new(&codex, &sealed).await;
    link.run("hello").await;
    let id = link.id();
    let refusal = async || Link::resume(&codex, &sealed, &id).await.err().unwrap().code();
    assert_eq!(refusal().await, Code::ConversationInUse);
    assert_eq!(codex.set_archived(&id, true).await.unwrap_err().code(), Code::ConversationInUse);
    link.close().await;

    codex.set_archived(&id, true).await.unwrap();
    codex.set_archived(&id, true).await.unwrap();
    assert!(codex.inspect(&id).await.unwrap().archived);
    assert_eq!(refusal().await, Code::ConversationArchived);
    Link::resume(&codex.clone().auto_unarchive(true), &sealed, &id).await.unwrap().close().await;
    assert!(!codex.inspect(&id).await.unwrap().archived);

    codex.set_archived(&id, true).await.unwrap();
    codex.set_archived(&id, false).await.unwrap();
    assert!(!codex.inspect(&id).await.unwrap().archived);
    let unknown = codex.set_archived("01900000-0000-7000-8000-000000000000", false).await;
    assert_eq!(unknown.unwrap_err().code(), Code::UnknownConversation);
}

#[tokio::test]
async fn the_diagnosis_says_what_is_amiss_and_how_to_mend_it() {
    let sealed = Sealed::new();
    let well = codex(&sealed).diagnose().await;
    assert_eq!(well.signed_in, Some(true));
    let printed = sealed.command("codex").arg("--version").output().unwrap().stdout;
    assert!(String::from_utf8(printed).unwrap().trim().ends_with(&well.version.unwrap()));

    let config = fs::read_to_string(config_path(&sealed)).unwrap();
    fs::write(config_path(&sealed), config + "requires_openai_auth = true\n").unwrap();
    let signed_out = codex(&sealed).diagnose().await;
    assert_eq!(signed_out.signed_in, Some(false));
    assert!(signed_out.hint.unwrap().contains("codex login"));

    let missing = codex(&sealed).binary("/no/such/codex").diagnose().await;
    assert!(missing.binary.is_none() && missing.hint.unwrap().contains("npm install"));
    assert_eq!((sealed.model().requests().len(), sealed.processes()), (0, vec![]));
}

#[test]
fn a_profile_restores_the_choices_and_holds_no_value() {
    let codex =
        Codex::new().binary("/bin/sh").home("/somewhere").auto_unarchive(true).trust_project(true);
    let profile = codex.profile().unwrap();
    assert_eq!(Codex::from_profile(&profile).profile().unwrap(), profile);
    assert_eq!(profile.options, json!({"unarchive": true, "trust_project": true}));

    let codex = codex.env("API_KEY", "very-secret");
    assert!(!format!("{codex:?} {:?}", codex.profile()).contains("very-secret"));
}
