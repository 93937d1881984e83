use std::collections::HashSet;

use collab_core::Digest;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::mangle::{Damage, damage, damaged, noise, seeded, with_noise};

fn id(name: &str) -> TurnId {
    TurnId::derived(Digest::of_parts([name.as_bytes()]))
}

/// A turn with an approval and a steer, and then a turn that fails.
fn script() -> Vec<Value> {
    let started =
        |name| json!({"type": "command_lifecycle", "command_uuid": id(name), "state": "started"});
    let said = |who, block| json!({"type": who, "uuid": "m", "message": {"content": [block]}});
    let input = json!({"command": "ls"});
    let used = json!({"model": {"inputTokens": 10, "cacheReadInputTokens": 2, "costUSD": 0.5}});
    vec![
        started("first"),
        json!({"type": "system", "subtype": "init", "mcp_servers": [{"name": "a", "status": "failed"}]}),
        said(
            "assistant",
            json!({"type": "tool_use", "id": "call", "name": "Bash", "input": input}),
        ),
        json!({"type": "control_request", "request_id": "q", "request": {
            "subtype": "can_use_tool", "tool_name": "Bash", "tool_use_id": "call", "input": input,
            "permission_suggestions": [{"type": "addRules"}],
        }}),
        json!({"type": "control_cancel_request", "request_id": "q"}),
        said(
            "user",
            json!({"type": "tool_result", "tool_use_id": "call", "content": [{"text": "out"}]}),
        ),
        started("steer"),
        json!({"type": "stream_event", "event": {"delta": {"text": "done"}}}),
        said("assistant", json!({"type": "text", "text": "done"})),
        json!({"type": "result", "uuid": "r1", "result": "done",
            "user_message_uuids": [id("first"), id("steer")], "model_usage_since_last_result": used}),
        started("second"),
        json!({"type": "system", "subtype": "api_retry", "retry_delay_ms": 500, "error_status": 429}),
        json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 60}}),
        json!({"type": "result", "uuid": "r2", "is_error": true, "api_error_status": 429,
            "user_message_uuids": [id("second")], "usage": {"input_tokens": 1}}),
    ]
}

fn decode(bytes: &[u8]) -> Vec<Step> {
    let (mut decoder, mut steps) = (Decoder::default(), Vec::new());
    decoder.expect(id("first"), Sent::Prompt);
    decoder.expect(id("steer"), Sent::Steer);
    decoder.expect(id("second"), Sent::Prompt);
    for line in bytes.split(|&byte| byte == b'\n') {
        decoder.decode(Inbound::parse(line), line, &mut steps);
    }
    steps
}

/// The events but for diagnostics and notices, which hold raw text and the time.
fn gist(steps: Vec<Step>) -> Vec<HostEvent> {
    let events = steps.into_iter().filter_map(|step| match step {
        Step::Emit(HostEvent::Diagnostic(_) | HostEvent::Activity(_, Activity::Notice(_))) => None,
        Step::Emit(event) => Some(event),
        _ => None,
    });
    events.collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_unknown_changes_nothing(noise in prop::collection::vec(noise(), 1..8)) {
        let clean = gist(decode(&damaged(&script(), &[Damage::None])));
        prop_assert_eq!(clean.iter().filter(|event| matches!(event, HostEvent::TurnEnded(..))).count(), 2);
        prop_assert_eq!(gist(decode(&with_noise(&script(), &noise))), clean);
    }

    #[test]
    fn no_damage_ends_a_turn_twice_or_with_anothers_answer(damage in prop::collection::vec(damage(), 14)) {
        let (mut ended, mut settled) = (HashSet::new(), HashSet::new());
        for event in gist(decode(&damaged(&script(), &damage))) {
            match event {
                HostEvent::TurnEnded(turn, outcome) => {
                    prop_assert!(ended.insert(turn));
                    prop_assert!(turn != id("second") || outcome.text != "done" || !outcome.is_completed());
                }
                HostEvent::SteerSettled(steer, _) => prop_assert!(settled.insert(steer)),
                _ => {}
            }
        }
        if matches!(damage[13], Damage::None | Damage::Repeat) {
            prop_assert!(ended.contains(&id("second")), "a whole result ends its turn");
        }
    }
}

#[test]
fn fuzzed_output_is_read_without_a_panic() {
    let lines: String = script().iter().map(|line| format!("{line}\n")).collect();
    collab_testkit::fuzz(&[lines], |bytes| drop(decode(bytes)));
}
