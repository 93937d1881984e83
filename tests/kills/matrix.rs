//! Each victim at each named moment of a turn.

use std::time::Duration;

use collab_testkit::eventually;
use futures_util::FutureExt;
use harness_collab::{Approvals, Code, Decision, Ending, Event, Review, Settings, Turn};

use crate::{
    ACP_AGENTS, Case, HOSTS,
    trial::{Job, Trial, VICTIMS, Victim},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Moment {
    BeforeDispatch,
    BeforeAcknowledgement,
    MidText,
    MidTool,
    ApprovalPending,
    BeforeDelivery,
    FinishedButNotJournaled,
    DuringRecovery,
}

pub(crate) fn cases(is_whole: bool) -> Vec<Case> {
    use Moment::*;
    let moments = [
        BeforeDispatch,
        BeforeAcknowledgement,
        MidText,
        MidTool,
        ApprovalPending,
        BeforeDelivery,
        FinishedButNotJournaled,
        DuringRecovery,
    ];
    let mut cases: Vec<Case> = Vec::new();
    for host in HOSTS.into_iter().chain(ACP_AGENTS) {
        let is_quick = |victim| HOSTS.contains(&host) || (host, victim) == ("gemini", Victim::Both);
        for victim in VICTIMS.into_iter().filter(|victim| is_whole || is_quick(*victim)) {
            // The first two moments meet a conversation that the host has not saved yet.
            let all = async move {
                for first in [BeforeDispatch, BeforeAcknowledgement] {
                    let mut trial = Trial::new(host).await;
                    kill_at(&mut trial, first, victim, 0).await;
                    trial.finish().await;
                }
            };
            cases.push((format!("{host} {victim:?} in a first turn"), all.boxed_local()));
            let all = async move {
                let mut trial = Trial::new(host).await;
                trial.say("first", warm()).await;
                for (moment, number) in moments.into_iter().zip(1..) {
                    println!("kills {host} {victim:?}: {moment:?}");
                    kill_at(&mut trial, moment, victim, number).await;
                }
                trial.finish().await;
            };
            cases.push((format!("{host} {victim:?} at every moment"), all.boxed_local()));
        }
    }
    cases.push(("codex Owner after 100 turns".to_owned(), long_thread().boxed_local()));
    cases
}

fn warm() -> Settings {
    Settings::new().keep(Duration::from_secs(300))
}

async fn long_thread() {
    let mut trial = Trial::new("codex").await;
    for turn in 0..105 {
        trial.say(&format!("turn-{turn}"), warm()).await;
    }
    kill_at(&mut trial, Moment::FinishedButNotJournaled, Victim::Owner, 1).await;
    trial.finish().await;
}

async fn next_review(turn: &mut Turn) -> Review {
    loop {
        if let Event::ReviewRequested(review) = turn.next().await.expect("a review") {
            return *review;
        }
    }
}

async fn kill_at(trial: &mut Trial, moment: Moment, victim: Victim, number: u64) {
    use Moment::*;
    let job = match moment {
        MidText | BeforeAcknowledgement => Job::held(number),
        MidTool => Job::command(number, "sleep 3001"),
        _ => Job::command(number, "true"),
    };
    match moment {
        BeforeDispatch | BeforeAcknowledgement => trial.set_trap("after turn_started"),
        BeforeDelivery => trial.set_trap("after review_decided"),
        FinishedButNotJournaled | DuringRecovery => trial.set_trap("before turn_ended"),
        MidText | MidTool | ApprovalPending => {}
    }
    let approvals = if moment == ApprovalPending { Approvals::Ask } else { Approvals::All };
    let mut turn =
        trial.session.send_with(job.prompt.as_str(), warm().approvals(approvals)).await.unwrap();
    let mut victims = trial.find(victim).await;
    let mut pending = None;
    match moment {
        BeforeDispatch | BeforeDelivery | FinishedButNotJournaled => trial.trapped().await,
        BeforeAcknowledgement => {
            // The prompt goes out, and nothing of what the host does with it gets into the journal.
            trial.trapped().await;
            trial.set_trap("before text_delta");
            trial.open_trap();
            trial.sealed.model().wait_for(|request| request.directive() == Some(&job.prompt)).await;
        }
        MidText => while !matches!(turn.next().await.unwrap(), Event::TextDelta { .. }) {},
        MidTool => eventually("the command runs", || trial.runs(&job) == 1).await,
        ApprovalPending => pending = Some(next_review(&mut turn).await),
        DuringRecovery => {
            trial.trapped().await;
            trial.set_trap("after connected");
            assert!(Trial::kill(&trial.find(Victim::Both).await));
            trial.open_trap();
            tokio::select! {
                () = trial.trapped() => {}
                () = async { while turn.next().await.is_some() {} } => panic!("recovery ran past its trap"),
            }
            victims = trial.find(victim).await;
        }
    }
    let killed_at = trial.session.status().await.unwrap().last_seq;
    assert!(Trial::kill(&victims), "nothing to kill at {moment:?}");
    trial.set_trap("");
    trial.open_trap();

    let outcome = turn.outcome().await.unwrap();
    trial.judge(&job, &outcome);
    let finished = matches!(moment, FinishedButNotJournaled | DuringRecovery);
    // Without a history, only an owner that saw the end and lives can tell of it.
    let is_seen = trial.has_history || (moment, victim) == (FinishedButNotJournaled, Victim::Host);
    let ending = if finished && is_seen { Ending::Completed } else { Ending::Lost };
    assert_eq!(outcome.ending, ending, "{moment:?}");
    assert_eq!(
        trial.host_recorded_the_end(&job),
        finished && trial.has_history,
        "the witness can see an end"
    );
    // An ACP agent's program may only be a launcher, whose child outlives it for a moment and reads
    // the prompt or the decision.
    let may_be_read = matches!(moment, BeforeDispatch | BeforeDelivery)
        && victim == Victim::Host
        && !trial.has_history;
    if !(may_be_read && moment == BeforeDispatch) {
        assert_eq!(trial.sends(&job), usize::from(moment != BeforeDispatch), "{moment:?}");
    }
    if let Some(review) = pending {
        assert_eq!(
            trial.session.answer(&review, Decision::Accept).await.unwrap_err().code(),
            Code::StaleReview
        );
    }

    // The turn can end before the worker sees its host die, and a prompt for that host would be lost.
    if finished && victim == Victim::Host {
        let mut events = trial.session.events(killed_at);
        while !matches!(events.follow().await.unwrap().unwrap().event, Event::Stopped(_)) {}
    }
    trial.say(&format!("after-{number}"), warm()).await;
    assert!(trial.sends(&job) <= 1);
    match may_be_read {
        true => assert!(trial.runs(&job) <= trial.sends(&job)),
        false => {
            assert_eq!(trial.runs(&job), usize::from(finished || moment == MidTool), "{moment:?}")
        }
    }
}
