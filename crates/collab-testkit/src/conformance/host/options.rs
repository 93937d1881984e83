//! Rules for the options that hosts share.

use std::fs;

use harness_session::host::Feature;
use harness_session::{Approvals, Event, FailureKind, Prompt, Settings};
use serde_json::{Value, json};

use super::Stage;
use super::stage::{follow, outcome, say};
use crate::McpServer;

/// One transparent pixel.
const PNG: &[u8] =
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\
    \0\0\0\nIDATx\x9cc\0\x01\0\0\x05\0\x01\r\n-\xb4\0\0\0\0IEND\xaeB`\x82";

/// The host lists its models without leaving a process, and a change of model or effort keeps the conversation.
pub async fn a_listed_model_and_effort_apply_from_the_next_turn(stage: &Stage) {
    let listed = stage.given(Feature::ListModels, stage.host.models().await);
    stage.assert_nothing_runs();
    let other = listed.map_or(stage.other_model.clone(), |models| {
        assert_eq!(models.iter().filter(|model| model.is_default).count(), 1, "{models:#?}");
        let mut others = models.into_iter().filter(|model| !model.is_default);
        others.rfind(|model| model.efforts.contains(&"low".into())).expect("a second model").id
    });

    let session = stage.open().await;
    say(&session, "first").await;
    let model_of = |input: &str| serde_json::from_str::<Value>(input).unwrap()["model"].take();
    let before = stage.model_input(&session, "@@say first").await;

    let sent = session.send_with("@@say second", Settings::new().model(other)).await;
    if let Some(turn) = stage.given(Feature::Model, sent) {
        assert_eq!(follow(turn).await.1.text(), "second");
        let after = stage.model_input(&session, "@@say second").await;
        assert_ne!(model_of(&after), model_of(&before));
        assert!(after.contains("@@say first"));
    }
    for effort in ["high", "low"] {
        let prompt = format!("@@say {effort}");
        let sent = session.send_with(&*prompt, Settings::new().effort(effort)).await;
        let Some(turn) = stage.given(Feature::Effort, sent) else { return };
        assert_eq!(follow(turn).await.1.text(), effort);
        assert!(
            stage.model_input(&session, &prompt).await.contains(&format!(r#""effort":"{effort}""#))
        );
    }
}

/// An edit that needed a review needs none once permissions allow it, also in a directory that is added.
pub async fn changed_permissions_and_extra_directories_apply(stage: &Stage) {
    let session = stage.open_with(Settings::new().approvals(Approvals::None)).await.unwrap();
    let (inside, outside) = (stage.project().join("file"), stage.folder("extra").join("file"));
    let edit = format!("@@patch {} text", inside.display());
    let (mut turn, mut asked) = (session.send(&*edit).await.unwrap(), false);
    while let Some(event) = turn.next().await {
        asked |= matches!(event, Event::ReviewRequested(_));
    }
    assert!(asked, "the defaults ask before writing");
    stage.assert_written(&inside, false);

    let looser = Settings::new().permissions(stage.may_write.clone());
    follow(session.send_with(edit, looser).await.unwrap()).await;
    stage.assert_written(&inside, true);

    let edit = format!("@@patch {} text", outside.display());
    session.send(&*edit).await.unwrap().outcome().await.unwrap();
    stage.assert_written(&outside, false);
    let wider = Settings::new().extra_directories(outside.parent());
    let Some(turn) = stage.given(Feature::ExtraDirectories, session.send_with(edit, wider).await)
    else {
        return;
    };
    follow(turn).await;
    stage.assert_written(&outside, true);
}

/// Appended instructions and a prompt's image are in the model's input.
pub async fn instructions_and_images_reach_the_model(stage: &Stage) {
    let instructed = stage.open_with(Settings::new().instructions("Mind the gap.")).await;
    let session = match stage.given(Feature::Instructions, instructed) {
        Some(session) => {
            say(&session, "instructed").await;
            assert!(
                stage.model_input(&session, "@@say instructed").await.contains("Mind the gap.")
            );
            session
        }
        None => stage.open().await,
    };

    let image = stage.folder("images").join("pixel.png");
    fs::write(&image, PNG).unwrap();
    let sent = session.send(Prompt::new("@@say seen").image(image)).await;
    let Some(turn) = stage.given(Feature::Images, sent) else { return };
    assert_eq!(follow(turn).await.1.text(), "seen");
    assert!(stage.model_input(&session, "@@say seen").await.contains("image/png"));
}

/// The model can call a stdio server's tool. The server ignores the end of its input, and is stopped all the same.
pub async fn an_mcp_server_is_called_and_stopped(stage: &Stage) {
    let server = McpServer::start().ignoring_eof();
    let config = stage.folder("mcp").join("servers.json");
    fs::write(&config, server.config("kit").to_string()).unwrap();
    let opened =
        stage.open_with(Settings::new().mcp_config(config).approvals(Approvals::All)).await;
    let Some(session) = stage.given(Feature::McpServers, opened) else { return };

    let turn = session.send(r#"@@tool mcp__kit__echo {"text":"hello"}"#).await.unwrap();
    let outcome = turn.outcome().await.unwrap();
    assert!(outcome.text().contains("hello"), "{outcome:#?}");
    if stage.seal().is_some() {
        assert_eq!(server.calls(), [("echo".to_owned(), json!({"text": "hello"}))]);
    }
    assert!(session.stop().await.unwrap().stopped());
    stage.assert_nothing_runs();
}

/// An answer that meets the schema comes back as data, and any other fails its turn.
pub async fn structured_output_is_held_to_its_schema(stage: &Stage) {
    let schema = json!({
        "type": "object",
        "properties": {"count": {"type": "integer"}},
        "required": ["count"],
        "additionalProperties": false,
    });
    let opened = stage.open_with(Settings::new().output_schema(schema)).await;
    let Some(session) = stage.given(Feature::OutputSchema, opened) else { return };

    let valid = outcome(&session, r#"@@json {"count":3}"#).await;
    assert_eq!(valid.output, Some(json!({"count": 3})), "{valid:#?}");
    let invalid = outcome(&session, r#"@@json {"count":"three"}"#).await;
    assert_eq!(
        invalid.error.as_ref().map(|error| error.kind),
        Some(FailureKind::Schema),
        "{invalid:#?}"
    );
    assert_eq!(invalid.output, None);
}
