//! Rules, budgets and limits on reviews, as the holder enforces them.

use std::sync::Arc;

use collab_core::Code;
use collab_testkit::FakeHost;
use harness_session::{
    Approvals, Budget, Decider, Event, FailureKind, Outcome, Settings, SharedBudget, host::Feature,
};
use serde_json::{from_value, json};
use tokio::time::{Instant, sleep};

use crate::support::*;

fn tokens(most: u64) -> Budget {
    from_value(json!({"tokens": most})).unwrap()
}

fn is_over_budget(outcome: &Outcome) -> bool {
    outcome.error.as_ref().is_some_and(|failure| failure.kind == FailureKind::Budget)
}

#[test]
fn the_journal_says_who_decided() {
    play(async |scene| {
        let rules =
            json!({"accept": {"commands": ["make *"]}, "decline": {"commands": ["make clean"]}});
        let settings = Settings::new().rules(from_value(rules).unwrap()).review_limit(seconds(60));
        let (session, began) = (scene.open_with(settings).await, Instant::now());
        for prompt in ["@@run make all", "@@run make clean", "@@run ls"] {
            session.send(prompt).await.unwrap().outcome().await.unwrap();
        }
        assert_eq!(began.elapsed().as_secs(), 60);
        let decided = events(&session).await.into_iter().filter_map(|event| match event {
            Event::ReviewDecided { by, rule, decision, .. } => {
                Some((by?, rule, decision.choice().to_string()))
            }
            _ => None,
        });
        let expected = [
            (Decider::Rule, Some("make *".to_owned()), "accept".to_owned()),
            (Decider::Rule, Some("make clean".to_owned()), "decline".to_owned()),
            (Decider::Timeout, None, "decline".to_owned()),
        ];
        assert_eq!(decided.collect::<Vec<_>>(), expected);
    });
}

#[test]
fn a_host_that_cannot_keep_to_a_decline_or_count_a_cost_is_refused() {
    play(async |scene| {
        let rules =
            Settings::new().rules(from_value(json!({"decline": {"commands": ["rm *"]}})).unwrap());
        let lacking = scene.builder_on(FakeHost::new().without(Feature::Declines));
        assert!(lacking.settings(rules).open().await.unwrap_err().message().contains("rm *"));

        let in_dollars = Settings::new().budget(from_value(json!({"cost": 1})).unwrap());
        assert_eq!(
            refusal(scene.open().await.send_with("hi", in_dollars).await),
            Code::Unsupported
        );
    });
}

#[test]
fn a_spent_budget_ends_the_turn_and_starts_nothing_until_it_is_raised() {
    play(async |scene| {
        let session = scene.detach().await;
        let settings = Settings::new().approvals(Approvals::All).budget(tokens(100));
        let outcome =
            session.send_with("@@loop make", settings).await.unwrap().outcome().await.unwrap();
        assert!(is_over_budget(&outcome), "{outcome:?}");
        session.wound_down().await.unwrap();
        assert!((100..=130).contains(&session.status().await.unwrap().spent.tokens));
        assert_eq!(scene.catalog().unsettled().await.unwrap(), [session.id()]);

        assert!(is_over_budget(&session.send("@@say no").await.unwrap().outcome().await.unwrap()));
        assert_eq!(count(&session, "host_started").await, 1);

        let raised =
            session.send_with("@@say on", Settings::new().budget(tokens(1000))).await.unwrap();
        assert!(raised.outcome().await.unwrap().is_completed());
        assert_eq!(scene.transcript(&session).await, ["@@loop make", "@@say on"]);
        session.wound_down().await.unwrap();
        assert_eq!(scene.catalog().unsettled().await.unwrap(), []);
    });
}

#[test]
fn a_shared_budget_stops_every_session_also_one_that_spends_nothing() {
    play(async |scene| {
        let shared = SharedBudget::new(Arc::new(scene.store.clone()), "night");
        shared.limit(tokens(300), None).await.unwrap();
        let start = async |prompt| {
            let settings = Settings::new().approvals(Approvals::All).shared_budget("night");
            scene.detach().await.send_with(prompt, settings).await.unwrap()
        };
        let turns = [start("@@hold gate").await, start("@@loop a").await, start("@@loop b").await];
        for turn in turns {
            assert!(is_over_budget(&turn.outcome().await.unwrap()));
        }
        assert!((300..=360).contains(&shared.balance().await.unwrap().spent.tokens));

        let ended = jiff::Timestamp::now();
        shared.limit(Budget::default(), None).await.unwrap();
        let turn = start("@@hold gate").await;
        sleep(seconds(5)).await;
        shared.limit(Budget::default(), Some(ended)).await.unwrap();
        assert!(turn.outcome().await.unwrap().error.unwrap().message.contains("its time ended"));
    });
}
