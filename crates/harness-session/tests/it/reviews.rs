//! A review is journaled, decided once, and dies with its connection.

use collab_core::{Code, Digest, ReviewId};
use collab_testkit::{Call, Fault, Method};
use harness_session::{
    Approvals, Choice, Decision, Ending, Outcome, Phase, Question, ReviewKind, Settings, Subject,
    host::HostEvent,
};
use serde_json::{Value, json};

use crate::support::*;

fn question() -> Subject {
    let mut subject =
        Subject::new(ReviewKind::Question, "which?", [Choice::Answers, Choice::Decline]);
    subject.questions = vec![Question::new("colour", "Which colour?")];
    subject
}

fn answers(fields: Value) -> Decision {
    Decision::Answers(serde_json::from_value(fields).unwrap())
}

#[test]
fn a_review_is_journaled_with_its_turn_call_and_command() {
    play(async |scene| {
        let session = scene.open().await;
        let (turn, review) = ask(&session).await;
        assert_eq!((review.turn, review.subject.command.as_deref()), (turn.id(), Some("make")));
        assert!(review.subject.call.is_some());
        let status = scene.catalog().status(session.id()).await.unwrap();
        assert_eq!((status.phase, status.reviews), (Phase::Waiting, vec![review]));
    });
}

#[test]
fn a_request_id_that_the_next_connection_reuses_is_another_review() {
    play(async |scene| {
        let session = scene.open().await;
        let mut reviews = Vec::new();
        for _ in 0..2 {
            let mut turn = hold(&session).await;
            scene.raise(turn.id(), "0", approval("make")).await;
            reviews.push(next_review(&mut turn).await);
            if reviews.len() == 1 {
                session.stop().await.unwrap();
            }
        }
        assert!(reviews[0].id != reviews[1].id && reviews[0].digest != reviews[1].digest);
        assert_eq!(refusal(session.answer(&reviews[0], Decision::Accept).await), Code::StaleReview);
        assert_eq!(scene.host.count(Method::Answer), 0);
    });
}

#[test]
fn a_decision_that_is_not_offered_or_does_not_fit_the_questions_is_refused() {
    play(async |scene| {
        let session = scene.open().await;
        let mut turn = hold(&session).await;
        scene.raise(turn.id(), "q", question()).await;
        let review = next_review(&mut turn).await;
        assert_eq!(
            refusal(session.answer(&review, Decision::Accept).await),
            Code::DecisionNotOffered
        );
        for unfit in
            [json!({}), json!({"colour": ["red", "blue"]}), json!({"colour": "red", "size": "s"})]
        {
            assert_eq!(
                refusal(session.answer(&review, answers(unfit)).await),
                Code::InvalidArgument
            );
        }
        let fitting = answers(json!({"colour": "red"}));
        session.answer(&review, fitting.clone()).await.unwrap();
        let sent = scene.host.calls().pop().unwrap();
        assert!(
            matches!(sent, Call::Answer(request, decision) if request == "q" && decision == fitting)
        );
    });
}

#[test]
fn a_cancel_ends_the_turn() {
    play(async |scene| {
        let session = scene.open().await;
        let (turn, review) = ask(&session).await;
        assert!(session.answer_id(review.id, Decision::Cancel).await.unwrap().delivered);
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Interrupted);
    });
}

#[test]
fn a_decision_is_on_disk_before_it_is_sent() {
    play(async |scene| {
        let session = scene.open().await;
        let (_turn, review) = ask(&session).await;
        scene.store.trap("review_decided", Mishap::Refused);
        assert_eq!(
            refusal(session.answer(&review, Decision::Accept).await),
            Code::StoreUnavailable
        );
        assert_eq!((scene.host.count(Method::Answer), scene.host.running()), (0, 0));
        assert!(!scene.store.left_unsynced("review_decided"));
    });
}

#[test]
fn of_racing_answers_one_wins_its_repeat_is_a_duplicate_and_another_is_refused() {
    play(async |scene| {
        for (round, session) in [(1, scene.open().await), (2, scene.detach().await)] {
            let (turn, review) = ask(&session).await;
            let answer = |decision| session.answer(&review, decision);
            let raced = tokio::join!(
                answer(Decision::Accept),
                answer(Decision::Decline(None)),
                answer(Decision::Accept),
                answer(Decision::Decline(None)),
            );
            let mut verdicts = <[_; 4]>::from(raced).map(|result| match result {
                Ok(answered) if !answered.delivered => "undelivered",
                Ok(answered) if answered.duplicate => "duplicate",
                Ok(_) => "won",
                Err(error) => error.code().as_str(),
            });
            verdicts.sort_unstable();
            assert_eq!(verdicts, ["already_decided", "already_decided", "duplicate", "won"]);
            assert!(turn.outcome().await.unwrap().is_completed());
            assert_eq!(scene.host.count(Method::Answer), round);
        }
    });
}

#[test]
fn a_repeated_answer_writes_nothing_even_after_its_worker_is_gone() {
    play(async |scene| {
        let session = scene.detach().await;
        let (_, review) = ask(&session).await;
        session.answer(&review, Decision::Accept).await.unwrap();
        settle().await;
        let before = session.status().await.unwrap();
        let again = session.answer(&review, Decision::Accept).await.unwrap();
        assert!(again.duplicate && again.delivered);
        assert_eq!(session.status().await.unwrap(), before);
    });
}

#[test]
fn an_answer_to_an_unknown_altered_withdrawn_or_ended_review_is_stale() {
    play(async |scene| {
        let session = scene.open().await;
        let is_stale = async |review| {
            refusal(session.answer(&review, Decision::Accept).await) == Code::StaleReview
        };
        let mut turn = hold(&session).await;
        scene.raise(turn.id(), "r", approval("ls")).await;
        scene.raise(turn.id(), "r", approval("ls")).await;
        let first = next_review(&mut turn).await;
        let (mut unknown, mut forged) = (first.clone(), first.clone());
        (unknown.id, forged.digest) = (ReviewId::random(), Digest::of("other"));
        assert!(is_stale(unknown).await && is_stale(forged).await);

        scene.raise(turn.id(), "r", approval("rm")).await;
        let altered = next_review(&mut turn).await;
        assert_eq!(altered.subject.summary, "rm");
        assert!(is_stale(first).await);

        scene.host.inject(HostEvent::ReviewWithdrawn("r".into())).await;
        scene.raise(turn.id(), "s", approval("cp")).await;
        let last = next_review(&mut turn).await;
        assert!(is_stale(altered).await);

        scene.end(turn.id(), Outcome::completed("")).await;
        turn.outcome().await.unwrap();
        assert!(is_stale(last).await);
        assert_eq!(scene.host.count(Method::Answer), 0);
    });
}

#[test]
fn a_decision_whose_write_fails_is_never_sent_again_and_the_turn_is_recovered() {
    play(async |scene| {
        let session = scene.open().await;
        let (turn, review) = ask(&session).await;
        scene.host.fault(Method::Answer, Fault::Fail(error(Code::HostTimeout)));
        assert!(!session.answer(&review, Decision::Accept).await.unwrap().delivered);
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Lost);
        let again = session.answer(&review, Decision::Accept).await.unwrap();
        assert!(again.duplicate && !again.delivered);
        assert_eq!(scene.host.count(Method::Answer), 1);
    });
}

#[test]
fn a_decision_that_the_host_no_longer_waits_for_leaves_the_turn_running() {
    play(async |scene| {
        let session = scene.open().await;
        let (_turn, review) = ask(&session).await;
        scene.host.fault(Method::Answer, Fault::Fail(error(Code::StaleReview)));
        assert!(!session.answer(&review, Decision::Accept).await.unwrap().delivered);
        assert_eq!((phase(&session).await, scene.host.count(Method::Stop)), (Phase::Running, 0));
    });
}

#[test]
fn a_lost_connection_withdraws_its_reviews() {
    play(async |scene| {
        let session = scene.open().await;
        let (turn, review) = ask(&session).await;
        scene.host.crash().await;
        turn.outcome().await.unwrap();
        assert_eq!(count(&session, "review_withdrawn").await, 1);
        assert_eq!(refusal(session.answer(&review, Decision::Accept).await), Code::StaleReview);
    });
}

#[test]
fn a_request_after_the_turns_result_is_declined() {
    play(async |scene| {
        let session = scene.open().await;
        say(&session, "done").await;
        scene.raise(session.current_turn().await.unwrap().id(), "late", approval("make")).await;
        scene.host.wait_for(|call| matches!(call, Call::Answer(_, Decision::Decline(_)))).await;
        assert_eq!(phase(&session).await, Phase::Idle);
    });
}

#[test]
fn background_work_may_ask_after_its_turn() {
    play(async |scene| {
        let session = scene.open_with(Settings::new().background_work(true)).await;
        say(&session, "done").await;
        scene.raise(session.current_turn().await.unwrap().id(), "late", approval("make")).await;
        settle().await;
        let review = session.status().await.unwrap().reviews.remove(0);
        assert!(session.answer(&review, Decision::Accept).await.unwrap().delivered);
    });
}

#[test]
fn a_review_of_background_work_outlives_an_interrupted_turn() {
    play(async |scene| {
        let session = scene.open_with(Settings::new().background_work(true)).await;
        let turn = hold(&session).await;
        scene.raise(turn.id(), "helper", approval("make")).await;
        settle().await;
        session.interrupt(turn.id()).await.unwrap();
        let review = session.status().await.unwrap().reviews.remove(0);
        assert!(session.answer(&review, Decision::Accept).await.unwrap().delivered);
    });
}

#[test]
fn a_flood_of_requests_is_declined_past_a_bound() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        for request in 0..70 {
            scene.raise(turn.id(), &request.to_string(), approval("make")).await;
        }
        settle().await;
        let waiting = session.status().await.unwrap().reviews.len();
        assert_eq!((waiting, scene.host.count(Method::Answer)), (64, 6));
    });
}

#[test]
fn automatic_decisions_are_journaled_and_never_make_up_an_answer() {
    play(async |scene| {
        let session = scene.open().await;
        for (approvals, text) in [
            (Approvals::None, "ran: This session declines every request."),
            (Approvals::All, "ran: make"),
        ] {
            let turn = session.send_with("@@run make", Settings::new().approvals(approvals)).await;
            assert_eq!(turn.unwrap().outcome().await.unwrap().text(), text);
        }
        scene.raise(hold(&session).await.id(), "q", question()).await;
        settle().await;
        assert_eq!(
            (phase(&session).await, count(&session, "review_decided").await),
            (Phase::Waiting, 2)
        );
    });
}
