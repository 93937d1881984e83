use std::io::Cursor;

use collab_core::Digest;
use harness_session::Ending;
use proptest::{prelude::*, sample::Index};
use serde_json::{Value, json};

use super::*;
use crate::mangle::{Damage, damage, damaged, noise, seeded, with_noise};

fn id(name: &str) -> TurnId {
    TurnId::derived(Digest::of_parts([name.as_bytes()]))
}

fn prompt(name: &str, parent: Value) -> Value {
    json!({"type": "user", "uuid": id(name), "parentUuid": parent, "promptId": name, "cwd": "/work",
        "permissionMode": "plan", "message": {"content": "go"}})
}

fn reply(uuid: &str, parent: impl serde::Serialize, stop: &str, text: &str) -> Value {
    json!({"type": "assistant", "uuid": uuid, "parentUuid": parent, "message": {"id": uuid, "model": "m",
        "stop_reason": stop, "usage": {"output_tokens": 5}, "content": [{"type": "text", "text": text}]}})
}

/// One turn with a tool, a steer and a compaction; one that was killed; and one that was repaired over.
fn rows() -> Vec<Value> {
    let mut repair = reply("synthetic", "k1", "stop_sequence", "No response requested.");
    repair["message"]["model"] = "<synthetic>".into();
    let mut aside = reply("aside", "k1", "end_turn", "a sub-agent's");
    aside["isSidechain"] = true.into();
    vec![
        prompt("whole", Value::Null),
        reply("w1", id("whole"), "tool_use", "working"),
        json!({"type": "user", "uuid": "w2", "parentUuid": "w1", "sourceToolAssistantUUID": "w1"}),
        json!({"type": "attachment", "uuid": "w3", "parentUuid": "w2", "attachment": {"source_uuid": id("steer")}}),
        json!({"type": "system", "uuid": "w4", "parentUuid": null, "logicalParentUuid": "w3"}),
        json!({"type": "user", "uuid": "w5", "parentUuid": "w4", "isCompactSummary": true}),
        reply("w6", "w5", "end_turn", "the answer"),
        prompt("killed", "w6".into()),
        reply("k1", id("killed"), "tool_use", "working"),
        aside,
        json!({"type": "call-started", "promptUuid": id("unflushed")}),
        repair,
        prompt("next", "synthetic".into()),
        reply("n1", id("next"), "end_turn", "the next answer"),
    ]
}

fn read(bytes: &[u8]) -> Vec<Recorded> {
    let ids = ["whole", "steer", "killed", "unflushed", "next", "never"].map(id);
    history::read(Cursor::new(bytes), &ids).unwrap()
}

fn clean() -> Vec<u8> {
    damaged(&rows(), &[Damage::None])
}

fn answer(recorded: &Recorded) -> Option<&str> {
    match recorded {
        Recorded::Ended(outcome) if outcome.ending == Ending::Completed => Some(&outcome.text),
        _ => None,
    }
}

#[test]
fn each_prompt_gets_its_own_turn() {
    let recorded = read(&["\u{feff}".as_bytes(), &clean()].concat());
    assert_eq!(
        (answer(&recorded[0]), answer(&recorded[4])),
        (Some("the answer"), Some("the next answer"))
    );
    assert!(matches!(&recorded[0], Recorded::Ended(outcome) if outcome.usage.output_tokens == 10));
    assert_eq!(recorded[1..4], [Recorded::Absorbed, Recorded::Unfinished, Recorded::Unfinished]);
    assert_eq!(recorded[5], Recorded::Absent);
}

#[test]
fn a_summary_looks_further_back_when_the_end_does_not_say() {
    let filler = json!({"type": "progress", "text": "x".repeat(100_000)}).to_string() + "\n";
    let bytes = [clean(), filler.repeat(10).into_bytes()].concat();
    let summary = Summary::read(&mut Cursor::new(bytes)).unwrap();
    assert_eq!(
        (summary.model.as_deref(), summary.last_message.as_deref()),
        (Some("m"), Some("n1"))
    );
    assert_eq!(
        (summary.cwd, summary.mode),
        (Some("/work".into()), Some(crate::PermissionMode::Plan))
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_unknown_changes_nothing(noise in prop::collection::vec(noise(), 1..8)) {
        let noisy = with_noise(&rows(), &noise);
        prop_assert_eq!(read(&noisy), read(&clean()));
        let summary = |bytes| Summary::read(&mut Cursor::new(bytes)).unwrap();
        prop_assert_eq!(summary(noisy), summary(clean()));
    }

    #[test]
    fn the_order_of_rows_and_repeats_of_them_change_nothing(rows in Just(rows()).prop_shuffle()) {
        prop_assert_eq!(read(&damaged(&rows, &[Damage::None, Damage::Repeat])), read(&clean()));
    }

    #[test]
    fn a_file_that_is_cut_anywhere_has_the_right_answer_or_none(at: Index) {
        let whole = clean();
        for (cut, whole) in read(&whole[..at.index(whole.len())]).into_iter().zip(read(&whole)) {
            prop_assert!(cut == whole || matches!(cut, Recorded::Absent | Recorded::Unfinished));
        }
    }

    #[test]
    fn no_damage_gives_a_prompt_anothers_answer(damage in prop::collection::vec(damage(), 14)) {
        let bytes = damaged(&rows(), &damage);
        let recorded = read(&bytes);
        for earlier in &recorded[..4] {
            prop_assert_ne!(answer(earlier), Some("the next answer"));
        }
        prop_assert_eq!(&recorded[5], &Recorded::Absent);
        history::read_first(Cursor::new(&bytes)).unwrap();
        Summary::read(&mut Cursor::new(bytes)).unwrap();
    }
}
