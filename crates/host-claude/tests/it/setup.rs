//! What the host is started with, and what it says of itself.

use std::fs;

use collab_core::{Code, TurnId};
use collab_testkit::{McpServer, Sealed};
use harness_session::{
    Permissions, Prompt, Settings,
    host::{Host, Start},
};
use host_claude::{Claude, Customisations, PermissionMode};
use serde_json::json;

use crate::support::{Driver, claude, last_body, write_settings};

#[tokio::test]
async fn a_prompt_stays_text_while_the_projects_instructions_reach_the_model() {
    let sealed = Sealed::new();
    fs::write(sealed.project().join("CLAUDE.md"), "PROJECT-RULE").unwrap();
    fs::write(sealed.project().join("notes.txt"), "FILE-CONTENT").unwrap();
    let mut host = Driver::new(&sealed).await;

    host.run("/cost --help @notes.txt").await;
    let body = last_body(&sealed);
    assert!(body.contains("/cost --help @notes.txt") && body.contains("PROJECT-RULE"));
    assert!(!body.contains("FILE-CONTENT"));
    host.run(Prompt::new("see @notes.txt").interpreted()).await;
    assert!(last_body(&sealed).contains("FILE-CONTENT"));
}

#[tokio::test]
async fn disabled_customisations_load_nothing_but_what_the_caller_names_and_still_save() {
    let (sealed, server) = (Sealed::new(), McpServer::start());
    fs::write(sealed.project().join("CLAUDE.md"), "PROJECT-RULE").unwrap();
    let hook = json!({"type": "command", "command": "touch hooked"});
    write_settings(&sealed, &json!({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}));
    let config = sealed.home().join("mcp.json");
    fs::write(&config, server.config("kit").to_string()).unwrap();

    let bare = claude(&sealed).customisations(Customisations::Disabled);
    let mut host =
        Driver::open(&bare, &sealed, Start::New, Settings::new().mcp_config(config)).await.unwrap();
    host.run("@@say bare").await;
    assert!(
        !last_body(&sealed).contains("PROJECT-RULE") && !sealed.project().join("hooked").exists()
    );
    assert!(last_body(&sealed).contains("mcp__kit__echo"));

    Driver::resume(&sealed, &host.close().await).await.run("@@say whole").await;
    assert!(last_body(&sealed).contains("@@say bare") && sealed.project().join("hooked").exists());
    let restored = Claude::from_profile(&bare.profile().unwrap()).envs(sealed.env());
    assert_eq!(restored.profile().unwrap(), bare.profile().unwrap());
}

#[tokio::test]
async fn nothing_that_the_caller_wrote_is_on_a_command_line() {
    let (sealed, server) = (Sealed::new(), McpServer::start());
    let path = sealed.home().join("mcp.json");
    let mut config = server.config("kit");
    config["mcpServers"]["kit"]["env"] = json!({"TOKEN": "PRIVATE"});
    fs::write(&path, config.to_string()).unwrap();
    let settings = Settings::new().instructions("PRIVATE").mcp_config(path);
    let settings = settings.output_schema(json!({"type": "object", "description": "PRIVATE"}));

    let mut host = Driver::with(&sealed, Start::New, settings).await;
    host.hold("PRIVATE").await;
    let commands: Vec<_> =
        sealed.processes().iter().map(|process| process.command().to_owned()).collect();
    assert!(commands.iter().any(|command| command.contains("stream-json")), "{commands:?}");
    assert!(!commands.iter().any(|command| command.contains("PRIVATE")), "{commands:?}");
}

#[tokio::test]
async fn changed_instructions_replace_those_that_the_conversation_began_with() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    host.run("@@say plain").await;
    let id = host.close().await;
    for (new, old) in [("FIRST-RULE", "SECOND-RULE"), ("SECOND-RULE", "FIRST-RULE")] {
        let mut host =
            Driver::with(&sealed, Start::Resume(id.clone()), Settings::new().instructions(new))
                .await;
        host.run("@@say ruled").await;
        assert!(last_body(&sealed).contains(new) && !last_body(&sealed).contains(old));
        host.close().await;
    }
}

#[tokio::test]
async fn the_permission_mode_is_ours_whatever_the_projects_settings_say() {
    let sealed = Sealed::new();
    write_settings(
        &sealed,
        &json!({"permissions": {"defaultMode": "acceptEdits", "disableBypassPermissionsMode": "disable"}}),
    );
    let mut host = Driver::new(&sealed).await;
    assert_eq!(host.opened().permissions, PermissionMode::Default.into());
    host.run_deciding("@@patch a.txt one", harness_session::Decision::Decline(None)).await;

    // As root the host exits. For anyone else it falls back to another mode, and says so.
    let bypass = Settings::new().permissions(PermissionMode::BypassPermissions);
    let error = Driver::open(&claude(&sealed), &sealed, Start::New, bypass).await.err().unwrap();
    assert!(
        error.code() == Code::PermissionMismatch || error.message().contains("root"),
        "{error}"
    );
}

#[tokio::test]
async fn what_the_host_would_ignore_is_refused_before_it_is_sent() {
    let sealed = Sealed::new();
    let foreign = Permissions::from_typed(&json!({"sandbox": "read-only"}));
    let cases = [
        (Settings::new().effort("extreme"), Code::InvalidArgument, "xhigh"),
        (Settings::new().model(" "), Code::InvalidArgument, "no model"),
        (Settings::new().permissions(foreign), Code::Unsupported, "sandbox"),
        (Settings::new().output_schema(json!({"type": "array"})), Code::Unsupported, "object"),
    ];
    for (settings, code, words) in cases {
        let error = claude(&sealed).check(settings.for_host()).unwrap_err();
        assert!(error.code() == code && error.message().contains(words), "{error}");
    }

    let picture = sealed.project().join("picture.png");
    fs::write(&picture, "not a picture").unwrap();
    let mut host = Driver::new(&sealed).await;
    let refused = host.connection.send(TurnId::random(), &Prompt::new("look").image(picture)).await;
    assert_eq!(refused.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(host.run("@@say fine").await.text(), "fine");
    assert_eq!(sealed.model().requests().len(), 1);
}

#[tokio::test]
async fn models_are_listed_and_nothing_is_left_behind() {
    let sealed = Sealed::new();
    let models = claude(&sealed).models().await.unwrap();
    assert_eq!(models.iter().filter(|model| model.is_default).count(), 1);
    assert!(
        models.iter().any(|model| model.id == "sonnet" && model.efforts.contains(&"low".into()))
    );
    assert_eq!(sealed.processes(), []);
    assert_eq!(claude(&sealed).conversations(10).await.unwrap(), []);
}

#[tokio::test]
async fn a_diagnosis_names_the_version_the_sign_in_and_the_remedy() {
    let sealed = Sealed::new();
    let well = claude(&sealed).diagnose().await;
    assert_eq!((well.binary, well.signed_in), (Some(sealed.binary("claude")), Some(true)));
    assert_eq!(well.version.unwrap(), Driver::new(&sealed).await.opened().version);
    assert_eq!(well.tested, well.hint.is_none());

    let signed_out = claude(&sealed).env("ANTHROPIC_API_KEY", "").diagnose().await;
    assert_eq!(signed_out.signed_in, Some(false));
    assert!(signed_out.hint.unwrap().contains("claude auth login"));

    let missing = claude(&sealed).binary(sealed.home().join("nothing")).diagnose().await;
    assert_eq!((missing.binary, missing.version, missing.signed_in), (None, None, None));
    assert!(missing.hint.unwrap().contains("npm install"));
}
