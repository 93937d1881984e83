//! The journal under a failing store, a lost lease, forged records and hostile values.

use collab_core::{
    Code, ReviewId, SessionId, TurnId,
    store::{Commit, Cursor},
};
use collab_testkit::Method;
use harness_session::{
    Choice, Decision, Ending, Event, FailureKind, Phase, ReviewKind, Settings, Subject, ToolCall,
    host::Activity,
};
use serde_json::{Value, json};

use crate::support::*;

/// Appends a record with a sound hash chain, and gives its position.
async fn forge(scene: &Scene, session: SessionId, stored: Value) -> u64 {
    let mut cursor = Cursor::after(stream(session), 0);
    while !cursor.is_at_end() {
        cursor.next_page(&scene.store).await.unwrap();
    }
    let mut commit = Commit::new();
    commit.stream(&stream(session), cursor.head()).push(stored.to_string());
    commit.apply(&scene.store).await.unwrap();
    cursor.position() + 1
}

#[test]
fn a_record_that_passes_the_hash_chain_but_makes_no_sense_fails_closed() {
    play(async |scene| {
        let bystander = scene.open().await;
        let (review, turn) = (ReviewId::random(), TurnId::random());
        let forgeries = [
            (
                json!({"type": "review_decided", "review": review, "decision": "accept"}),
                None,
                "matches no request",
            ),
            (json!({"type": "released"}), Some(bystander.id()), "belongs to session"),
            (
                json!({"type": "turn_ended", "turn": turn, "outcome": "completed", "text": "", "usage": {}, "recovered": false}),
                None,
                "no such turn",
            ),
            (
                json!({"type": "turn_started", "turn": turn, "origin": "prompt", "prompt": {"text": "x"}}),
                None,
                "digest",
            ),
            (
                json!({"type": "connected", "native_id": "other", "version": "1", "permissions": {}}),
                None,
                "binding",
            ),
            (json!({"type": "from_the_future"}), None, "cannot be read"),
        ];
        for (event, owner, problem) in forgeries {
            let session = scene.open().await;
            session.close().await.unwrap();
            let (id, starts) = (session.id(), scene.host.count(Method::Start));
            let stored = json!({"session": owner.unwrap_or(id), "at": "2001-01-01T00:00:00Z", "record": {"event": event}});
            let place = format!("{}, position {}", stream(id), forge(scene, id, stored).await);
            for error in [
                scene.builder().resume(id).open().await.unwrap_err(),
                scene.catalog().verify(id).await.unwrap_err(),
            ] {
                assert_eq!(error.code(), Code::StoreDamaged);
                assert!(
                    error.message().contains(&place) && error.message().contains(problem),
                    "{error}"
                );
            }
            assert_eq!(scene.host.count(Method::Start), starts);
        }
        say(&bystander, "unharmed").await;
    });
}

#[test]
fn loading_reads_from_the_latest_checkpoint_and_verifying_reads_all() {
    play(async |scene| {
        let session = scene.open().await;
        for _ in 0..150 {
            say(&session, "word").await;
        }
        let (_turn, review) = ask(&session).await;
        scene.store.take_records_read();
        let status = session.status().await.unwrap();
        assert!(scene.store.take_records_read() < 80);
        assert_eq!(status.reviews, [review]);
        assert_eq!(scene.catalog().verify(session.id()).await.unwrap(), status.last_seq);
        assert!(scene.store.take_records_read() > 600);
    });
}

#[test]
fn a_checkpoint_that_differs_from_its_records_fails_verification() {
    play(async |scene| {
        let session = scene.open().await;
        for _ in 0..20 {
            say(&session, "word").await;
        }
        session.close().await.unwrap();
        let records = scene.records(session.id()).await;
        let old = records.into_iter().find(|stored| stored["record"]["checkpoint"].is_object());
        forge(scene, session.id(), old.unwrap()).await;
        let error = scene.catalog().verify(session.id()).await.unwrap_err();
        assert!(error.message().contains("checkpoint differs"), "{error}");
    });
}

#[test]
fn a_full_disk_fails_the_call_sends_nothing_and_the_session_resumes_later() {
    play(async |scene| {
        let session = scene.open().await;
        say(&session, "one").await;
        scene.store.trap("turn_started", Mishap::Refused);
        assert_eq!(refusal(session.send("unrecorded").await), Code::StoreUnavailable);
        assert_eq!((scene.host.times_prompted("unrecorded"), scene.host.running()), (0, 0));
        assert_eq!(phase(&session).await, Phase::Closed);

        let resumed = scene.builder().resume(session.id()).open().await.unwrap();
        say(&resumed, "two").await;
        assert_eq!(scene.transcript(&resumed).await, ["@@say one", "@@say two"]);
    });
}

#[test]
fn an_outcome_that_could_not_be_committed_is_not_published() {
    play(async |scene| {
        let session = scene.open().await;
        scene.store.trap("turn_ended", Mishap::Refused);
        let turn = session.send("@@say real").await.unwrap();
        assert_eq!(refusal(turn.outcome().await), Code::StoreUnavailable);
        let resumed = scene.builder().resume(session.id()).open().await.unwrap();
        assert_eq!(resumed.current_turn().await.unwrap().outcome().await.unwrap().text(), "real");
    });
}

#[test]
fn a_commit_of_unknown_outcome_is_settled_and_its_prompt_sent_once() {
    play(async |scene| {
        let session = scene.open().await;
        for mishap in [Mishap::LandedUnconfirmed, Mishap::LostUnconfirmed] {
            scene.store.trap("turn_started", mishap);
            say(&session, "word").await;
        }
        assert_eq!((count(&session, "turn_started").await, scene.host.count(Method::Send)), (2, 2));
    });
}

#[test]
fn a_replaced_holder_writes_nothing_and_stops_its_host() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        scene.steal_lease(session.id()).await;
        let before = scene.records(session.id()).await;
        scene.host.release("gate");
        assert_eq!(refusal(turn.outcome().await), Code::LeaseLost);
        assert_eq!((scene.records(session.id()).await, scene.host.running()), (before, 0));
    });
}

#[test]
fn a_holder_that_cannot_renew_stops_its_host_before_the_lease_runs_out() {
    play(async |scene| {
        let session = scene.builder().lease_time(seconds(10)).open().await.unwrap();
        let (turn, began) = (hold(&session).await, tokio::time::Instant::now());
        scene.store.fail_renewals(true);
        assert_eq!(refusal(turn.outcome().await), Code::LeaseLost);
        assert!(began.elapsed() < seconds(10) && scene.host.running() == 0);

        scene.store.fail_renewals(false);
        let turn = scene.attach(session.id()).await.current_turn().await.unwrap();
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Lost);
    });
}

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!([inner]))
}

#[test]
fn a_hosts_value_of_any_depth_leaves_the_journal_readable() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await.id();
        for levels in [100, 101, 127, 300] {
            let call = ToolCall::new(levels.to_string(), "tool", "", nested(levels));
            scene.act(turn, Activity::ToolStarted(Box::new(call))).await;
            let mut subject = approval("deep");
            subject.input = Some(nested(levels));
            scene.raise(turn, &levels.to_string(), subject).await;
        }
        // Brings on a checkpoint, which wraps the waiting reviews once more.
        scene.act(turn, Activity::Text("x".repeat(300_000))).await;
        settle().await;
        scene.catalog().verify(session.id()).await.unwrap();
        let as_text = events(&session).await.into_iter().filter_map(|event| match event {
            Event::ToolStarted { tool, .. } => Some(tool.input.is_string()),
            _ => None,
        });
        assert_eq!(as_text.collect::<Vec<_>>(), [false, true, true, true]);
    });
}

#[test]
fn a_callers_value_that_nests_too_deep_is_refused() {
    play(async |scene| {
        let session = scene.detach().await;
        let schema = |value| Settings::new().output_schema(value);
        let too_deep = session.send_with("go", schema(json!({"const": nested(100)}))).await;
        assert_eq!(refusal(too_deep), Code::InvalidArgument);
        let turn = session.send_with(format!("@@say {}", nested(120)), schema(json!({}))).await;
        assert_eq!(turn.unwrap().outcome().await.unwrap().error.unwrap().kind, FailureKind::Schema);

        let mut turn = hold(&session).await;
        scene
            .raise(turn.id(), "r", Subject::new(ReviewKind::Tool, "edit", [Choice::AcceptEdited]))
            .await;
        let review = next_review(&mut turn).await;
        let edited = |levels| {
            Decision::AcceptEdited([("a".to_owned(), nested(levels))].into_iter().collect())
        };
        assert_eq!(refusal(session.answer(&review, edited(101)).await), Code::InvalidArgument);
        assert!(session.answer(&review, edited(100)).await.unwrap().delivered);
        scene.catalog().verify(session.id()).await.unwrap();
    });
}
