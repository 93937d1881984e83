//! Dropping a future or a handle never harms a session.

use std::{future::poll_fn, pin::pin, task::Poll};

use collab_core::Code;
use collab_testkit::Method;
use harness_session::{Decision, Ending, Event, Phase, Prompt};

use crate::support::*;

/// Polls a future at most `polls` times, letting other tasks run in between, and drops it.
async fn cut_short<F: Future>(polls: usize, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    for _ in 0..polls {
        if let Poll::Ready(output) = poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx))).await {
            return Some(output);
        }
        tokio::task::yield_now().await;
    }
    None
}

#[test]
fn a_send_that_is_dropped_at_any_point_can_be_repeated_by_its_key() {
    play(async |scene| {
        for session in [scene.open().await, scene.detach().await] {
            for polls in 0..20 {
                let word = format!("{}-{polls}", session.id());
                let prompt = Prompt::new(format!("@@say {word}")).key(&word);
                cut_short(polls, session.send(prompt.clone())).await;
                let turn = session.send(prompt.clone()).await.unwrap();
                assert_eq!(turn.outcome().await.unwrap().text(), word);
                assert_eq!(scene.host.times_prompted(prompt.text()), 1);
            }
        }
    });
}

#[test]
fn an_answer_or_a_stop_that_is_dropped_at_any_point_can_be_repeated() {
    play(async |scene| {
        for session in [scene.open().await, scene.detach().await] {
            for polls in 0..10 {
                let (turn, review) = ask(&session).await;
                cut_short(polls, session.answer(&review, Decision::Accept)).await;
                assert!(session.answer(&review, Decision::Accept).await.unwrap().delivered);
                assert!(turn.outcome().await.unwrap().is_completed());
                cut_short(polls, session.stop()).await;
                assert!(session.stop().await.unwrap().stopped());
            }
        }
        assert_eq!((scene.host.count(Method::Answer), scene.host.running()), (20, 0));
    });
}

#[test]
fn an_open_that_is_dropped_at_any_point_leaves_no_host_and_no_holder() {
    play(async |scene| {
        let session = scene.open().await;
        say(&session, "saved").await;
        session.close().await.unwrap();
        for polls in 0..15 {
            cut_short(polls, scene.builder().resume(session.id()).open())
                .await
                .transpose()
                .unwrap();
            settle().await;
            let status = scene.catalog().status(session.id()).await.unwrap();
            assert_eq!(
                (status.phase, status.worker_pid, scene.host.running()),
                (Phase::Disconnected, None, 0)
            );
        }
    });
}

#[test]
fn a_dropped_read_loses_no_event() {
    play(async |scene| {
        let session = scene.open().await;
        let (mut turn, mut said) = (session.send("@@stream 20 100").await.unwrap(), String::new());
        loop {
            match cut_short(1, turn.next()).await {
                Some(Some(Event::TextDelta { text, .. })) => said += &text,
                Some(Some(_)) => {}
                Some(None) => break,
                None => settle().await,
            }
        }
        assert_eq!(said, turn.outcome().await.unwrap().text());
    });
}

#[test]
fn dropping_the_last_handle_interrupts_stops_and_releases() {
    play(async |scene| {
        let turn = hold(&scene.open().await).await;
        let id = turn.session().id();
        settle().await;
        assert_eq!(phase(turn.session()).await, Phase::Running, "a turn keeps its session");
        drop(turn);
        settle().await;
        assert_eq!(scene.host.running(), 0);

        let resumed = scene.builder().resume(id).open().await.unwrap();
        let outcome = resumed.current_turn().await.unwrap().outcome().await.unwrap();
        assert_eq!(outcome.ending, Ending::Interrupted);
    });
}

#[test]
fn a_close_ends_every_clone_and_can_be_repeated() {
    play(async |scene| {
        let session = scene.open().await;
        let clone = session.clone();
        let (first, second) = tokio::join!(session.close(), clone.close());
        assert!(first.unwrap().stopped() && second.unwrap().stopped());
        assert_eq!(phase(&clone).await, Phase::Closed);
        assert_eq!(refusal(clone.send("hello").await), Code::SessionClosed);
        assert!(clone.close().await.unwrap().stopped());
    });
}
