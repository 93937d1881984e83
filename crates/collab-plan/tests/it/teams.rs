//! A team's tools, called beside agents whose turns are held.

use std::future::pending;

use collab_plan::{Plan, SubtaskState, TaskState, Teammate};
use serde_json::{Value, json};

use crate::rig::Rig;

async fn call(agent: &Teammate, tool: &str, arguments: Value) -> String {
    agent.call(tool, arguments, pending()).await.unwrap_or_else(|error| format!("error: {error}"))
}

impl Rig {
    /// The tools of the subtask at this place, once its turn runs.
    async fn tools_of(&self, plan: &Plan, place: usize) -> Teammate {
        let is_running = |rows: &[_]| {
            rows.get(place)
                .is_some_and(|it: &collab_plan::SubtaskStatus| it.state == SubtaskState::Running)
        };
        let row = self.until(plan, is_running).await.subtasks.remove(place);
        self.plans
            .teammate(row.session.unwrap(), &format!("{}/{}", plan.id(), row.id))
            .await
            .unwrap()
    }
}

#[tokio::test]
async fn a_bad_call_says_how_to_mend_it_and_changes_nothing() {
    let rig = Rig::new().await;
    std::fs::create_dir(rig.folder.path().join("src")).unwrap();
    std::os::unix::fs::symlink("/etc", rig.folder.path().join("src/link")).unwrap();
    let subtasks = [
        ("boss", "@@hold boss", "team = 'lead'\nwrites = 'src'"),
        ("peer", "@@hold peer", "team = 'member'"),
    ];
    let plan = rig.plan("t", "[team]\nmax-subtasks = 1", &subtasks).await;
    let run = rig.spawn(&plan).await;
    let (lead, member) = (rig.tools_of(&plan, 0).await, rig.tools_of(&plan, 1).await);
    let delegate = |key: &str, value: Value| {
        let mut arguments = json!({"id": "a", "prompt": "@@say hi"});
        arguments[key] = value;
        ("delegate", arguments)
    };
    let refused = [
        (delegate("check", json!("rm -rf .")), "unknown field `check`"),
        (delegate("host", json!("other")), "must be one of: fake"),
        (delegate("writes", json!(["docs"])), "outside what you may write"),
        (delegate("writes", json!(["src/link/passwd"])), "outside what you may write"),
        (delegate("writes", json!(["src/../.."])), "below your own"),
        (delegate("after", json!(["boss"])), "no delegate of yours"),
        (delegate("id", json!("peer")), "is taken"),
        (delegate("prompt", json!(" ")), "is empty"),
        (("cancel", json!({"id": "peer"})), "no delegate of yours"),
        (("answer", json!({"id": "peer", "text": "yes"})), "no delegate of yours"),
        (("message", json!({"to": "peer", "text": "x".repeat(9_000)})), "keep it to 8000"),
        (("verdict", json!({"accept": true, "reason": ""})), "your tools are: status"),
    ];
    let task = collab_core::task::Task::open(rig.store.clone(), plan.id().clone()).await.unwrap();
    let before = task.position().await.unwrap();
    for ((tool, arguments), words) in refused {
        let reply = call(&lead, tool, arguments).await;
        assert!(reply.starts_with("error: ") && reply.contains(words), "{reply}");
    }
    assert!(
        call(&member, "delegate", delegate("id", json!("a")).1).await.contains("your tools are")
    );
    assert_eq!(task.position().await.unwrap(), before);

    assert!(call(&lead, "delegate", delegate("id", json!("a")).1).await.contains("is delegated"));
    assert!(
        call(&lead, "delegate", delegate("id", json!("b")).1).await.contains("only 1 delegates")
    );
    assert!(
        call(&lead, "wait", json!({})).await.contains("End your turn now"),
        "it holds the claim"
    );
    ["boss", "peer"].into_iter().for_each(|name| rig.host.release(name));
    assert_eq!(run.await.state, TaskState::Completed);
    assert!(call(&member, "ask", json!({"question": "Late?"})).await.contains("is over"));
}

#[tokio::test]
async fn one_slot_is_enough_and_a_delegate_that_its_lead_cancels_does_not_count() {
    let rig = Rig::new().await;
    let plan = rig.plan("t", "parallel = 1", &[("boss", "@@hold boss", "team = 'lead'")]).await;
    let run = rig.spawn(&plan).await;
    let lead = rig.tools_of(&plan, 0).await;
    call(&lead, "delegate", json!({"id": "a", "prompt": "@@say fine"})).await;
    call(&lead, "delegate", json!({"id": "b", "prompt": "@@hold b"})).await;
    call(&lead, "cancel", json!({"id": "b"})).await;
    assert!(call(&lead, "wait", json!({})).await.contains("End your turn now"));
    rig.host.release("boss");
    let status = run.await;
    assert_eq!((status.state, status.subtasks[0].attempt), (TaskState::Completed, 2));
    assert_eq!(rig.run(&plan).await.subtasks.len(), 3, "a delegate is no change of the plan");
}

#[tokio::test]
async fn a_question_that_nobody_answers_waits_only_as_long_as_a_review() {
    let rig = Rig::new().await;
    let plan =
        rig.plan("t", "", &[("a", "@@hold a", "team = 'member'\nreview-timeout = '1ms'")]).await;
    let run = rig.spawn(&plan).await;
    call(&rig.tools_of(&plan, 0).await, "ask", json!({"question": "Anyone?"})).await;
    rig.host.release("a");
    let status = run.await;
    assert_eq!((status.state, status.subtasks[0].attempt), (TaskState::Completed, 2));
    let prompts = format!("{:?}", rig.host.calls());
    assert!(prompts.contains("Nobody answered your question in time"), "{prompts}");
}

#[tokio::test]
async fn a_bad_team_is_refused_with_its_line() {
    let rig = Rig::new().await;
    let land = "\n[land]\ncheck = 'true'";
    for (keys, land, expected) in [
        ("judge = 'Person'", "", "line 6: a plan with judge needs [land]"),
        ("judge = 'fake'", land, "line 6: judge is \"person\", or a table"),
        ("judge = { check = 'true' }", land, "line 6: a judge cannot have check"),
        ("judge = { rounds = 0 }", land, "line 6: rounds must be at least 1"),
        ("judge = { promt = '' }", land, "line 6: unknown key \"promt\"; did you mean prompt?"),
        ("candidates = []", land, "line 6: give 1 to 16 candidates"),
        ("candidates = ['fake']", land, "line 6: write candidates as a list of tables"),
        ("locks = 'db'\ncandidates = [{}]", land, "line 6: candidates run side by side"),
        ("team = 'boss'", "", "line 6: team: unknown variant `boss`"),
        ("[team]\nhosts = ['other']", "", "line 7: there is no host \"other\""),
    ] {
        let text =
            format!("id = 't'\n[[subtask]]\nid = 'a'\nhost = 'fake'\nprompt = 'hi'\n{keys}{land}");
        let error = Plan::parse(&text, rig.folder.path(), &rig.hosts).await.unwrap_err();
        assert!(error.message().starts_with(expected), "{error}");
    }
}
