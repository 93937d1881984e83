//! Events, usage, failures, and which turn each belongs to.

use collab_testkit::{ScriptedModel, Sealed, eventually};
use harness_session::{
    Ending, FailureKind, Prompt, Settings, SteerFate,
    host::{Activity, HostEvent, Recorded, Start},
};

use crate::support::{Driver, claude, runs, write_settings};

#[tokio::test]
async fn a_tool_call_and_its_answer_are_told_in_order_with_nothing_left_over() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    let outcome = host.run("@@run echo hi").await;

    let told: Vec<_> = host
        .activities()
        .filter(|it| !matches!(it, Activity::Working | Activity::Used(_)))
        .collect();
    let [
        Activity::ToolStarted(call),
        Activity::ToolEnded(result),
        ..,
        Activity::Message { text, .. },
    ] = told[..]
    else {
        panic!("{told:#?}");
    };
    assert_eq!((call.name.as_str(), call.summary.as_str()), ("Bash", "echo hi"));
    assert_eq!(
        (&result.call, &result.name, result.ok, result.output.as_str()),
        (&call.call, &call.name, true, "hi")
    );
    assert_eq!((text.as_str(), outcome.text()), ("ran: hi", "ran: hi"));
    assert_eq!((outcome.usage.input_tokens, outcome.usage.output_tokens), (20, 10));

    host.run("@@think it over").await;
    host.run("@@run ls missing").await;
    assert!(
        host.activities()
            .any(|activity| matches!(activity, Activity::ToolEnded(result) if !result.ok))
    );
    assert_eq!(host.diagnostics(), [""; 0]);
}

#[tokio::test]
async fn usage_and_cost_are_the_turns_own_also_after_resume_and_fork() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    let first = host.run("@@say one").await.usage;
    assert!(first.cost_usd.unwrap() > 0.0);
    let parent = host.close().await;

    for start in [Start::Resume(parent.clone()), Start::Fork { parent, point: None }] {
        let mut host = Driver::with(&sealed, start, Settings::new()).await;
        let usage = host.run("@@say more").await.usage;
        assert_eq!((usage.input_tokens, usage.output_tokens), (10, 5));
        assert!((usage.cost_usd.unwrap() - first.cost_usd.unwrap()).abs() < 1e-9);
        host.close().await;
    }
}

#[tokio::test]
async fn a_failed_request_is_typed_although_the_host_calls_it_a_success() {
    let sealed = Sealed::new().with_claude_subscription();
    let mut host = Driver::new(&sealed).await;
    let kinds = [
        (400, FailureKind::Other),
        (500, FailureKind::Overload),
        (529, FailureKind::Overload),
        (429, FailureKind::RateLimit),
    ];
    for (status, kind) in kinds {
        let turn = host.send(format!("@@fail {status}")).await;
        let outcome = host.end(turn).await;
        let failure = outcome.error.as_ref().unwrap();
        assert_eq!((outcome.ending, failure.kind, outcome.text()), (Ending::Failed, kind, ""));
        let reset = (status == 429).then_some(ScriptedModel::RATE_LIMIT_RESET);
        assert_eq!(failure.resets_at.map(|at| at.as_second()), reset);
        assert_eq!(host.ended(turn).await.error.unwrap().kind, kind);
    }
    let reset = Some(ScriptedModel::RATE_LIMIT_RESET);
    assert!(host.activities().any(|activity| matches!(activity, Activity::Notice(notice)
        if notice.kind == FailureKind::RateLimit && notice.resets_at.map(|at| at.as_second()) == reset)));
}

#[tokio::test]
async fn a_missing_sign_in_says_how_to_sign_in() {
    let sealed = Sealed::new();
    let signed_out = claude(&sealed).env("ANTHROPIC_API_KEY", "");
    let mut host = Driver::open(&signed_out, &sealed, Start::New, Settings::new()).await.unwrap();
    let failure = host.run("@@say hi").await.error.unwrap();
    assert_eq!(failure.kind, FailureKind::Auth);
    assert!(failure.message.contains("claude auth login"), "{}", failure.message);
}

#[tokio::test]
async fn a_retry_is_a_notice_and_the_turn_completes() {
    let sealed = Sealed::new().with_retries(1);
    let mut host = Driver::new(&sealed).await;
    assert_eq!(host.run("@@flaky 1 500").await.text(), "recovered");
    assert!(host.activities().any(|activity| matches!(activity, Activity::Notice(notice)
        if notice.retrying && notice.kind == FailureKind::Overload && notice.resets_at.is_some())));
}

#[tokio::test]
async fn a_prompt_that_a_hook_blocks_has_failed() {
    let sealed = Sealed::new();
    let hook = serde_json::json!({"type": "command", "command": "echo not today >&2; exit 2"});
    write_settings(
        &sealed,
        &serde_json::json!({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}),
    );
    let outcome = Driver::new(&sealed).await.run("@@say hi").await;
    assert!(outcome.error.unwrap().message.contains("not today"));
    assert!(sealed.model().requests().is_empty());
}

#[tokio::test]
async fn steers_are_absorbed_merged_into_a_turn_of_their_own_or_dropped() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    let fate = |host: &Driver, steer| {
        let mut fates = host.seen.iter().filter_map(|event| match event {
            HostEvent::SteerSettled(settled, fate) if *settled == steer => Some(*fate),
            _ => None,
        });
        (fates.next().unwrap(), fates.count())
    };

    let turn = host.send("@@run touch x").await;
    let (request, _) = host.review().await;
    let absorbed = host.steer(turn, "@@say absorbed").await;
    host.connection.answer(&request, &harness_session::Decision::Accept).await.unwrap();
    assert_eq!(host.end(turn).await.text(), "absorbed");
    assert_eq!(fate(&host, absorbed), (SteerFate::Absorbed, 0));

    let turn = host.hold("one").await;
    let dropped = host.steer(turn, "@@say dropped").await;
    host.connection.interrupt(turn).await.unwrap();
    let outcome = host.end(turn).await;
    assert_eq!((outcome.ending, outcome.text()), (Ending::Interrupted, "holding "));
    assert_eq!(fate(&host, dropped), (SteerFate::Dropped, 0));

    let turn = host.hold("two").await;
    let (first, second) = (host.steer(turn, "first").await, host.steer(turn, "@@say second").await);
    eventually("both steers wait", || {
        crate::support::transcripts(&sealed).contains("@@say second")
    })
    .await;
    sealed.model().release("two");
    assert_eq!(host.end(turn).await.text(), "holding released");
    // The turn is over, so this must not reach the one that follows it.
    host.connection.interrupt(turn).await.unwrap();
    assert_eq!(host.end(first).await.text(), "second");
    assert_eq!(
        (fate(&host, first), fate(&host, second)),
        ((SteerFate::OwnTurn, 0), (SteerFate::Absorbed, 0))
    );

    let recorded = host.connection.history(&[first, second, absorbed, dropped]).await.unwrap();
    assert!(
        matches!(&recorded[0], Recorded::Ended(outcome) if outcome.text == "second"),
        "{recorded:?}"
    );
    assert_eq!(recorded[1..], [Recorded::Absorbed, Recorded::Absorbed, Recorded::Absent]);
}

#[tokio::test]
async fn work_ends_with_its_turn_and_a_sub_agents_text_is_not_the_answer() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    let outcome =
        host.run(r#"@@tool Agent {"description":"help","prompt":"@@run echo inner"}"#).await;
    assert!(
        outcome.text.starts_with("ran: ") && outcome.text.contains("ran: inner"),
        "{outcome:?}"
    );
    assert_eq!(
        host.activities().filter(|activity| matches!(activity, Activity::Message { .. })).count(),
        1
    );
    assert_eq!(outcome.usage.output_tokens, 20, "the sub-agent's two requests count too");

    host.run(r#"@@tool Bash {"command":"sleep 600","run_in_background":true}"#).await;
    assert!(!runs(&sealed, "sleep 600"));
    let tools = sealed.model().requests()[0].tools().to_vec();
    assert!(!tools.iter().any(|tool| tool == "Workflow" || tool == "ScheduleWakeup"), "{tools:?}");
    assert_eq!(host.diagnostics(), [""; 0]);
}

#[tokio::test]
async fn a_turn_that_the_host_starts_is_kept_apart_from_a_prompt_sent_meanwhile() {
    let sealed = Sealed::new();
    let mut host = Driver::with(&sealed, Start::New, Settings::new().background_work(true)).await;
    let first = host.send(r#"@@tool Agent {"description":"help","prompt":"@@hold agent"}"#).await;
    assert!(host.end(first).await.is_completed());

    sealed.model().release("agent");
    let hosts = host.until(|event| match event {
        HostEvent::HostTurnBegan(turn) => Some(*turn),
        _ => None,
    });
    let hosts = hosts.await;
    let second = host.send("@@say mine").await;
    assert_ne!(host.end(hosts).await.text(), "mine");
    assert_eq!(host.end(second).await.text(), "mine");
    assert!(hosts != first && hosts != second);
}

#[tokio::test]
async fn only_an_interpreted_prompt_runs_a_command_and_may_change_the_conversation() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    assert_eq!(host.run("/clear").await.text(), "ok");

    let cost = host.send(Prompt::new("/cost").interpreted()).await;
    let text = host.end(cost).await.text;
    assert!(text.contains("duration"), "{text}");
    assert_eq!(host.ended(cost).await.text, text);
    assert!(!host.seen.iter().any(|event| matches!(event, HostEvent::ConversationChanged(_))));

    host.run(Prompt::new("/clear").interpreted()).await;
    let after = host.send("@@say afresh").await;
    host.end(after).await;
    let moved = |event: &&HostEvent| matches!(event, HostEvent::ConversationChanged(id) if *id != host.id());
    assert_eq!(host.seen.iter().filter(moved).count(), 1);
    assert_eq!(host.ended(after).await.text(), "afresh");
}
