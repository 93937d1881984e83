//! The embedder's hook is asked when a call arrives, and again right before the host is touched.

use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use collab_core::{Code, SessionId};
use collab_testkit::Method;
use harness_session::{Action, Admission, Decision, Ending, Phase, Settings};

use crate::support::*;

/// Refuses the `nth` time that it is asked about such an action.
fn refusing(nth: usize, which: fn(Action<'_>) -> bool) -> impl Admission {
    let asked = AtomicUsize::new(0);
    move |_: SessionId, action: Action<'_>| {
        let refused = which(action) && asked.fetch_add(1, Ordering::Relaxed) + 1 == nth;
        if refused { Err("over budget".to_owned()) } else { Ok(()) }
    }
}

#[test]
fn a_refused_open_or_resume_starts_no_host() {
    play(async |scene| {
        let earlier = scene.open().await;
        say(&earlier, "saved").await;
        earlier.close().await.unwrap();
        for nth in [1, 2] {
            let open = scene
                .builder()
                .admission(refusing(nth, |action| matches!(action, Action::Open { .. })));
            assert_eq!(refusal(open.open().await), Code::NotAdmitted);
            let resume = scene
                .builder()
                .admission(refusing(nth, |action| matches!(action, Action::Resume { .. })));
            assert_eq!(refusal(resume.resume(earlier.id()).open().await), Code::NotAdmitted);
        }
        assert_eq!(scene.host.count(Method::Start), 1);
    });
}

#[test]
fn a_send_that_is_refused_on_arrival_leaves_no_record() {
    play(async |scene| {
        let hook = refusing(1, |action| matches!(action, Action::Send { .. }));
        let session = scene.builder().admission(hook).open().await.unwrap();
        let refused = session.send("hello").await.unwrap_err();
        assert!(refused.code() == Code::NotAdmitted && refused.message().contains("over budget"));
        assert_eq!(count(&session, "turn_started").await, 0);
    });
}

#[test]
fn a_send_that_is_refused_before_dispatch_fails_its_turn_and_leaves_the_session_idle() {
    play(async |scene| {
        let hook = refusing(2, |action| matches!(action, Action::Send { .. }));
        let session = scene.builder().admission(hook).open().await.unwrap();
        let outcome = session.send("hello").await.unwrap().outcome().await.unwrap();
        assert!(outcome.error.unwrap().message.contains("over budget"));
        assert_eq!((phase(&session).await, scene.host.count(Method::Send)), (Phase::Idle, 0));
    });
}

#[test]
fn an_answer_that_is_refused_on_arrival_leaves_the_review_waiting() {
    play(async |scene| {
        let hook = refusing(1, |action| matches!(action, Action::Answer { .. }));
        let session = scene.builder().admission(hook).open().await.unwrap();
        let (turn, review) = ask(&session).await;
        assert_eq!(refusal(session.answer(&review, Decision::Accept).await), Code::NotAdmitted);
        session.answer(&review, Decision::Decline(None)).await.unwrap();
        assert_eq!(turn.outcome().await.unwrap().text(), "ran: declined");
    });
}

#[test]
fn an_answer_that_fails_its_recheck_stops_the_tree() {
    play(async |scene| {
        let hook = refusing(2, |action| matches!(action, Action::Answer { .. }));
        let session = scene.builder().admission(hook).open().await.unwrap();
        let (turn, review) = ask(&session).await;
        assert!(!session.answer(&review, Decision::Accept).await.unwrap().delivered);
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Lost);
        assert_eq!((scene.host.count(Method::Answer), scene.host.count(Method::Stop)), (0, 1));
    });
}

struct Slow;

#[async_trait]
impl Admission for Slow {
    async fn admit(&self, _: SessionId, _: Action<'_>) -> Result<(), String> {
        tokio::time::sleep(seconds(1)).await;
        Ok(())
    }
}

#[test]
fn a_lease_that_passes_on_while_the_hook_thinks_keeps_the_prompt_back() {
    play(async |scene| {
        let session =
            scene.builder().lease_time(seconds(600)).admission(Slow).open().await.unwrap();
        let thief = async {
            while count(&session, "turn_started").await == 0 {
                settle().await;
            }
            scene.steal_lease(session.id()).await;
        };
        let turn = async { session.send("hello").await.unwrap().outcome().await };
        assert_eq!(refusal(tokio::join!(turn, thief).0), Code::LeaseLost);
        assert_eq!((scene.host.count(Method::Send), scene.host.running()), (0, 0));
    });
}

#[test]
fn a_detached_sessions_hook_is_its_workers() {
    play(async |scene| {
        let hook = || refusing(1, |action| matches!(action, Action::Send { .. }));
        let misplaced = scene.builder().admission(hook()).detach(scene.workers.clone()).await;
        assert_eq!(refusal(misplaced), Code::InvalidArgument);

        let workers = Workers::new(worker(&scene.host, &scene.store).admission(hook()));
        let session = scene.builder().detach(workers).await.unwrap();
        assert_eq!(refusal(session.send("hello").await), Code::NotAdmitted);
        say(&session, "admitted").await;
    });
}

#[test]
fn the_hook_sees_the_settings_that_a_call_would_bring() {
    play(async |scene| {
        let no_big_model = |_: SessionId, action: Action<'_>| match action {
            Action::Open { settings, .. }
            | Action::Resume { settings, .. }
            | Action::Send { settings, .. }
                if settings.model.as_deref() == Some("big") =>
            {
                Err("too dear".to_owned())
            }
            _ => Ok(()),
        };
        let (builder, big) =
            (|| scene.builder().admission(no_big_model), Settings::new().model("big"));
        assert_eq!(refusal(builder().settings(big.clone()).open().await), Code::NotAdmitted);
        let session = builder().open().await.unwrap();
        assert_eq!(refusal(session.send_with("hello", big.clone()).await), Code::NotAdmitted);
        assert_eq!(scene.host.running(), 1, "it was refused on arrival, before the restart");
        session.close().await.unwrap();
        let resumed = builder().resume(session.id()).settings(big).open();
        assert_eq!(refusal(resumed.await), Code::NotAdmitted);
        assert_eq!(scene.host.count(Method::Start), 1);
    });
}

/// Never answers the `nth` time that it is asked about a send.
struct Hanging(usize, AtomicUsize);

#[async_trait]
impl Admission for Hanging {
    async fn admit(&self, _: SessionId, action: Action<'_>) -> Result<(), String> {
        if matches!(action, Action::Send { .. })
            && self.1.fetch_add(1, Ordering::Relaxed) + 1 == self.0
        {
            std::future::pending::<()>().await;
        }
        Ok(())
    }
}

#[test]
fn a_hook_that_hangs_holds_up_neither_a_stop_nor_a_limit() {
    play(async |scene| {
        for nth in [1, 2] {
            let open = async || {
                scene.builder().admission(Hanging(nth, AtomicUsize::new(0))).open().await.unwrap()
            };
            let completes = async |session: &harness_session::Session, changes| match session
                .send_with("hi", changes)
                .await
            {
                Ok(turn) => turn.outcome().await.unwrap().is_completed(),
                Err(_) => false,
            };
            assert!(!completes(&open().await, Settings::new().time_limit(seconds(5))).await);

            let session = open().await;
            let stop = async {
                settle().await;
                session.stop().await.unwrap().stopped()
            };
            assert_eq!(tokio::join!(completes(&session, Settings::new()), stop), (false, true));
        }
    });
}
