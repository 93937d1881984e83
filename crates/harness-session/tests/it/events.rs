//! What the journal makes of a host's events, and how it is read.

use std::time::Duration;

use collab_core::Code;
use collab_testkit::{Fault, Method};
use harness_session::{
    Event, Outcome, Phase, ToolCall, ToolResult,
    host::{Activity, HostEvent},
};
use serde_json::json;
use tokio::time::Instant;

use crate::support::*;

fn message(text: &str) -> Activity {
    Activity::Message { id: "m1".into(), text: text.into() }
}

#[test]
fn a_repeat_is_ignored_and_other_content_under_its_id_is_a_conflict() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await.id();
        let call =
            |input| Activity::ToolStarted(Box::new(ToolCall::new("c1", "shell", "", json!(input))));
        for activity in [message("a"), message("a"), message("b"), call("a"), call("a"), call("b")]
        {
            scene.act(turn, activity).await;
        }
        settle().await;
        assert_eq!(
            story(&session, &["message", "tool_started", "conflict"]).await,
            ["message", "conflict", "tool_started", "conflict"]
        );
    });
}

#[test]
fn events_that_trail_a_turn_never_revive_it() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await.id();
        scene.end(turn, Outcome::completed("first")).await;
        scene.host.inject(HostEvent::TurnBegan(turn)).await;
        scene.act(turn, message("late")).await;
        scene
            .act(turn, Activity::ToolEnded(Box::new(ToolResult::new("c1", "shell", true, ""))))
            .await;
        scene.end(turn, Outcome::completed("second")).await;
        settle().await;

        assert_eq!(phase(&session).await, Phase::Idle);
        let late = story(&session, &["turn_ended", "message", "tool_ended"]).await;
        assert_eq!(late, ["turn_ended", "tool_ended"]);
        assert_eq!(session.current_turn().await.unwrap().outcome().await.unwrap().text(), "first");
    });
}

#[test]
fn events_before_the_binding_are_kept_up_to_a_bound() {
    play(async |scene| {
        let open_after = async |gate: &str, lines| {
            scene.host.fault(Method::Open, Fault::Hold(gate.into()));
            let chatter = async {
                settle().await;
                for _ in 0..lines {
                    scene.host.inject(HostEvent::Diagnostic("a banner".into())).await;
                }
                settle().await;
                scene.host.release(gate);
            };
            tokio::join!(scene.builder().open(), chatter).0
        };
        assert_eq!(refusal(open_after("flood", 257).await), Code::HostProtocol);
        assert_eq!(scene.host.running(), 0);

        let session = open_after("banner", 1).await.unwrap();
        let order = ["connected", "diagnostic"];
        assert_eq!(story(&session, &order).await, order);
    });
}

#[test]
fn diagnostics_are_cut_and_counted_and_never_end_a_turn() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        for _ in 0..150 {
            scene.host.inject(HostEvent::Diagnostic("€".repeat(2000))).await;
        }
        scene.host.release("gate");
        assert!(turn.outcome().await.unwrap().is_completed());
        let sizes = events(&session).await.into_iter().filter_map(|event| match event {
            Event::Diagnostic { text, .. } => Some(text.len()),
            _ => None,
        });
        assert_eq!(sizes.collect::<Vec<_>>(), [4095; 100]);
    });
}

#[test]
fn a_subscriber_that_comes_late_misses_nothing_of_a_long_stream() {
    play(async |scene| {
        let session = scene.open().await;
        let mut turn = session.send("@@stream 20000 0").await.unwrap();
        settle().await;
        assert_eq!(phase(&session).await, Phase::Idle);

        let mut deltas = Vec::new();
        while let Some(event) = turn.next().await {
            if let Event::TextDelta { text, .. } = event {
                deltas.push(text);
            }
        }
        assert!(deltas.len() < 10, "deltas that come together share a record");
        assert_eq!(deltas.concat(), turn.outcome().await.unwrap().text());
        assert!(deltas.concat().ends_with("w19999 "));
    });
}

#[test]
fn a_20_megabyte_answer_comes_back_whole() {
    play(async |scene| {
        let session = scene.open().await;
        let mut turn = session.send("@@big 20000000").await.unwrap();
        let mut last = None;
        while let Some(event) = turn.next().await {
            last = Some(event);
        }
        let outcome = turn.outcome().await.unwrap();
        assert_eq!(outcome.text().len(), 20_000_000);
        assert!(matches!(last, Some(Event::TurnEnded { outcome: told, .. }) if *told == outcome));
    });
}

#[test]
fn events_are_numbered_and_readable_from_any_position() {
    play(async |scene| {
        let session = scene.detach().await;
        say(&session, "one").await;
        settle().await;
        let read = async |after| {
            let (mut events, mut entries) = (session.events(after), Vec::new());
            while let Some(entry) = events.follow().await.unwrap() {
                entries.push(entry);
            }
            entries
        };
        let all = read(0).await;
        assert!(all.is_sorted_by(|earlier, later| earlier.seq < later.seq));
        assert_eq!(all.last().unwrap().event, Event::Released);
        for (index, entry) in all.iter().enumerate() {
            assert_eq!(read(entry.seq).await, all[index + 1..]);
        }
        assert_eq!(read(1_000_000).await, []);
    });
}

#[test]
fn the_first_text_of_each_turn_shows_sooner_than_the_rest() {
    play(async |scene| {
        let session = scene.open().await;
        for _ in 0..2 {
            let sent = Instant::now();
            let mut turn = hold(&session).await;
            let mut delays = vec![sent.elapsed()];
            for _ in 0..3 {
                let said = Instant::now();
                scene.act(turn.id(), Activity::Text("word".into())).await;
                while !matches!(turn.next().await.unwrap(), Event::TextDelta { .. }) {}
                delays.push(said.elapsed());
            }
            assert_eq!(delays, [25, 50, 100, 100].map(Duration::from_millis));
            session.interrupt(turn.id()).await.unwrap();
        }
    });
}
