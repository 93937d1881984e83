//! Time and silence limits.

use collab_testkit::{Fault, Method};
use harness_session::{
    Decision, FailureKind, Notice, Outcome, Phase, Settings, ToolResult,
    host::{Activity, HostEvent},
};
use tokio::time::{Instant, sleep};

use crate::support::*;

fn timed_out(outcome: &Outcome) -> bool {
    outcome.error.as_ref().is_some_and(|error| error.kind == FailureKind::Timeout)
}

#[test]
fn the_time_limit_ends_a_busy_turn_and_stops_the_tree() {
    play(async |scene| {
        let session = scene.open_with(Settings::new().time_limit(seconds(5))).await;
        sleep(seconds(60)).await;
        let began = Instant::now();
        let outcome = session.send("@@stream 1000 700").await.unwrap().outcome().await.unwrap();
        assert!(timed_out(&outcome), "{outcome:?}");
        assert_eq!(began.elapsed().as_secs(), 5);

        say(&session, "next").await;
        let order = ["turn_ended", "stopped", "turn_ended"];
        assert_eq!(story(&session, &order).await, order);
    });
}

#[test]
fn a_tool_result_and_then_nothing_ends_at_the_silence_limit() {
    play(async |scene| {
        let session = scene.open_with(Settings::new().silence_limit(seconds(10))).await;
        let (turn, began) = (hold(&session).await, Instant::now());
        sleep(seconds(8)).await;
        scene.act(turn.id(), Activity::Working).await;
        sleep(seconds(8)).await;
        scene
            .act(turn.id(), Activity::ToolEnded(Box::new(ToolResult::new("c", "t", true, ""))))
            .await;
        sleep(seconds(8)).await;
        scene.host.inject(HostEvent::Diagnostic("noise".into())).await;
        assert!(timed_out(&turn.outcome().await.unwrap()));
        assert_eq!(began.elapsed().as_secs(), 26);
    });
}

#[test]
fn the_silence_limit_is_paused_while_a_review_waits() {
    play(async |scene| {
        let session = scene.open_with(Settings::new().silence_limit(seconds(10))).await;
        let (turn, review) = ask(&session).await;
        sleep(seconds(600)).await;
        assert_eq!(phase(&session).await, Phase::Waiting);

        scene.host.fault(Method::Answer, Fault::Ignore);
        session.answer(&review, Decision::Accept).await.unwrap();
        let answered = Instant::now();
        assert!(timed_out(&turn.outcome().await.unwrap()));
        assert_eq!(answered.elapsed().as_secs(), 10);
    });
}

#[test]
fn the_time_limit_runs_on_while_a_review_waits() {
    play(async |scene| {
        let session = scene.open_with(Settings::new().time_limit(seconds(10))).await;
        let (turn, _) = ask(&session).await;
        assert!(timed_out(&turn.outcome().await.unwrap()));
        assert_eq!(session.status().await.unwrap().reviews, []);
    });
}

#[test]
fn a_limit_is_a_timeout_even_if_the_host_ignores_the_interrupt() {
    play(async |scene| {
        let session = scene.open_with(Settings::new().time_limit(seconds(5))).await;
        scene.host.fault(Method::Interrupt, Fault::Ignore);
        assert!(timed_out(&hold(&session).await.outcome().await.unwrap()));
        settle().await;
        assert_eq!(scene.host.running(), 0);
    });
}

#[test]
fn a_limit_of_zero_is_lifted_and_the_longest_one_does_not_overflow() {
    play(async |scene| {
        let session = scene.open_with(Settings::new().time_limit(seconds(1))).await;
        let lifted = Settings::new().time_limit(seconds(0)).silence_limit(seconds(u64::MAX));
        let turn = session.send_with("@@stream 3 60000", lifted).await.unwrap();
        assert!(turn.outcome().await.unwrap().is_completed());
    });
}

#[test]
fn a_host_that_only_retries_is_silent_and_fails_for_the_reason_that_it_gave() {
    play(async |scene| {
        let session = scene.open_with(Settings::new().silence_limit(seconds(10))).await;
        let (turn, began) = (hold(&session).await, Instant::now());
        for _ in 0..3 {
            sleep(seconds(3)).await;
            let retry = Notice::new(FailureKind::Overload, "no route", true);
            scene.act(turn.id(), Activity::Notice(Box::new(retry))).await;
        }
        let failure = turn.outcome().await.unwrap().error.unwrap();
        assert!(
            failure.kind == FailureKind::Overload && began.elapsed() <= seconds(10),
            "{failure:?}"
        );
    });
}

#[test]
fn a_pause_is_neither_silence_nor_the_end_of_a_lease() {
    play(async |scene| {
        let session = scene.open_with(Settings::new().silence_limit(seconds(10))).await;
        let turn = hold(&session).await;
        tokio::time::advance(seconds(600)).await;
        sleep(seconds(5)).await;
        scene.host.release("gate");
        assert!(turn.outcome().await.unwrap().is_completed());
    });
}

#[test]
fn a_host_that_hangs_while_it_recovers_holds_up_neither_a_limit_nor_a_stop() {
    play(async |scene| {
        let session = scene.detach().await;
        drop(hold(&session).await);
        scene.workers.kill().await;
        scene.host.fault(Method::Open, Fault::Hold("never".into()));
        let sent = session.send_with("@@say late", Settings::new().time_limit(seconds(2))).await;
        assert_eq!(refusal(sent), collab_core::Code::HostTimeout);
        assert!(session.stop().await.unwrap().stopped());
        assert_eq!(scene.host.running(), 0);
    });
}
