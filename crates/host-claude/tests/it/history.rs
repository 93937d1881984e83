//! What the real host's transcript says after each kind of end.

use std::{collections::BTreeMap, fs, io::Write};

use collab_core::{Code, TurnId};
use collab_testkit::{Sealed, eventually};
use harness_session::{
    Decision, Ending, Prompt, Settings,
    host::{Host, Recorded, Start},
};
use proc_group::Grace;
use serde_json::json;

use crate::support::{Driver, claude, runs, transcripts};

#[tokio::test]
async fn a_turn_that_ended_is_read_back_as_it_was_told() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    let mut told = Vec::new();
    for prompt in ["@@say plain", "@@think it over", "@@run echo hi", "@@fail 401"] {
        let turn = host.send(prompt).await;
        told.push((turn, host.end(turn).await));
    }
    let turn = host.hold("text").await;
    host.connection.interrupt(turn).await.unwrap();
    told.push((turn, host.end(turn).await));
    let turn = host.send("@@run sleep 600 && true").await;
    eventually("the command runs", || runs(&sealed, "sleep 600")).await;
    host.connection.interrupt(turn).await.unwrap();
    told.push((turn, host.end(turn).await));
    let turn = host.send("@@run touch x").await;
    let (request, _) = host.review().await;
    host.connection.answer(&request, &Decision::Cancel).await.unwrap();
    told.push((turn, host.end(turn).await));
    assert!(host.run(Prompt::new("/compact").interpreted()).await.is_completed());
    let id = host.close().await;

    let schema = Settings::new().output_schema(json!({"type": "object"}));
    let mut host = Driver::with(&sealed, Start::Resume(id), schema).await;
    let turn = host.send(r#"@@json {"a":1}"#).await;
    told.push((turn, host.end(turn).await));
    assert_eq!(told.last().unwrap().1.output, Some(json!({"a": 1})));

    // The result is out, so the transcript must have the turn however the host dies.
    let host = Driver::resume(&sealed, &host.kill().await).await;
    for (turn, told) in told {
        let Recorded::Ended(read) = host.recorded(turn).await else { panic!("{told:#?}") };
        assert_eq!(
            (read.ending, &read.text, &read.error, &read.output),
            (told.ending, &told.text, &told.error, &told.output)
        );
        if told.ending == Ending::Completed {
            assert_eq!(
                (read.usage.input_tokens, read.usage.output_tokens),
                (told.usage.input_tokens, told.usage.output_tokens)
            );
        }
    }
    assert_eq!(host.recorded(TurnId::random()).await, Recorded::Absent);
}

#[tokio::test]
async fn a_killed_turn_stays_unfinished_and_never_runs_again() {
    let sealed = Sealed::new();
    let unwanted = [
        ("CLAUDE_CODE_RESUME_INTERRUPTED_TURN", "1"),
        ("CLAUDE_CODE_SKIP_PROMPT_HISTORY", "1"),
        ("CLAUDE_CODE_EAGER_FLUSH", "0"),
    ];
    let eager = claude(&sealed).envs(unwanted);
    fs::create_dir(sealed.home().join(".claude")).unwrap();
    let settings = json!({"env": BTreeMap::from(unwanted)}).to_string();
    fs::write(sealed.home().join(".claude/settings.json"), settings).unwrap();
    let open = async |start| Driver::open(&eager, &sealed, start, Settings::new()).await.unwrap();

    let host = open(Start::New).await;
    let at_request = host.send("@@hold request").await;
    sealed.model().wait_for_prompt("@@hold request").await;
    let id = host.kill().await;

    let mut host = open(Start::Resume(id.clone())).await;
    let mid_text = host.hold("text").await;
    host.kill().await;

    let mut turns = vec![at_request, mid_text];
    for grace in [Grace::none(), Grace::default().stdin(std::time::Duration::ZERO)] {
        let host = open(Start::Resume(id.clone())).await;
        turns.push(host.send("@@run sleep 600 && true").await);
        eventually("the command runs", || runs(&sealed, "sleep 600")).await;
        assert!(host.connection.stop(grace).await.stopped());
    }

    let mut host = open(Start::Resume(id)).await;
    assert_eq!(host.connection.history(&turns).await.unwrap(), vec![Recorded::Unfinished; 4]);
    assert_eq!(host.run("@@say next").await.text(), "next");
    assert!(transcripts(&sealed).contains("No response requested."));
    assert_eq!(host.connection.history(&turns).await.unwrap(), vec![Recorded::Unfinished; 4]);
    assert_eq!(sealed.model().requests().len(), 5);
}

#[tokio::test]
async fn both_branches_of_a_history_are_read_even_with_a_torn_last_row() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    host.run("@@say trunk").await;
    let id = host.close().await;

    // Only another client would let two processes share a conversation, so hide the first.
    let mut left = Driver::resume(&sealed, &id).await;
    let slow = left.hold("left").await;
    fs::remove_dir_all(sealed.home().join(".claude/sessions")).unwrap();
    let mut right = Driver::resume(&sealed, &id).await;
    let quick = right.send("@@say right").await;
    right.end(quick).await;
    sealed.model().release("left");
    left.end(slow).await;
    left.close().await;
    right.close().await;

    let path = claude(&sealed).inspect(&id).await.unwrap().path;
    fs::File::options().append(true).open(path).unwrap().write_all(br#"{"type":"assis"#).unwrap();
    let host = Driver::resume(&sealed, &id).await;
    assert_eq!(host.ended(slow).await.text(), "holding released");
    assert_eq!(host.ended(quick).await.text(), "right");
}

#[tokio::test]
async fn a_conversation_that_was_never_saved_is_unknown() {
    let sealed = Sealed::new();
    let resume = async |id: &str| {
        let opened =
            Driver::open(&claude(&sealed), &sealed, Start::Resume(id.into()), Settings::new())
                .await;
        opened.err().unwrap().code()
    };
    let unused = Driver::new(&sealed).await;
    assert_eq!(unused.recorded(TurnId::random()).await, Recorded::Absent);
    assert_eq!(resume(&unused.kill().await).await, Code::UnknownConversation);

    // A kill in the first milliseconds of a first turn leaves only these rows.
    let mut host = Driver::new(&sealed).await;
    host.run("@@say hi").await;
    let id = host.close().await;
    let path = claude(&sealed).inspect(&id).await.unwrap().path;
    let rows = fs::read_to_string(&path).unwrap();
    let queued: String =
        rows.split_inclusive('\n').filter(|row| row.contains("queue-operation")).collect();
    assert!(!queued.is_empty());
    fs::write(path, queued).unwrap();
    assert_eq!(resume(&id).await, Code::UnknownConversation);
}

#[tokio::test]
async fn a_prompt_that_the_host_already_answered_does_not_hang() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    let turn = host.send("@@say once").await;
    host.end(turn).await;
    let mut host = Driver::resume(&sealed, &host.close().await).await;
    host.connection.send(turn, &"@@say once".into()).await.unwrap();
    assert_eq!(host.end(turn).await.ending, Ending::Failed);
    assert_eq!(sealed.model().times_prompted("@@say once"), 1);
}
