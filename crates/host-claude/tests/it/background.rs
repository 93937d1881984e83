//! Real `claude --bg` sessions, through the task record.

use std::{fs, time::Duration};

use collab_core::{
    Code,
    store::Memory,
    task::{
        Assign, Binding, Body, Claim, Coordinator, Envelope, Observation, Party, RunState, Runner,
        Scope, Takeover, Target, Task,
    },
};
use collab_testkit::{HANG_GUARD, Sealed, eventually};
use harness_session::{Prompt, Settings, host::Host};
use host_claude::{BackgroundRunner, PermissionMode};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::support::{claude, runs};

const NAME: &str = "task/subtask#1";

struct Scene {
    runner: BackgroundRunner,
    lead: Coordinator,
    sealed: Sealed,
}

impl Scene {
    async fn new() -> Self {
        let sealed = Sealed::new();
        let (_, key) =
            sealed.env().into_iter().find(|(name, _)| name == "ANTHROPIC_API_KEY").unwrap();
        let config = json!({
            "projects": {sealed.project().to_str().unwrap(): {"hasTrustDialogAccepted": true}},
            "customApiKeyResponses": {"approved": [&key[key.len() - 20..]]},
        });
        fs::write(sealed.home().join(".claude.json"), config.to_string()).unwrap();
        fs::create_dir(sealed.project().join(".claude")).unwrap();
        let allowed = json!({"permissions": {"allow": ["Bash(sh job.sh)"]}}).to_string();
        fs::write(sealed.project().join(".claude/settings.json"), allowed).unwrap();

        let task = Task::create(Memory::new(), "task".parse().unwrap(), Value::Null).await.unwrap();
        let bid = Takeover::new(Party::agent("lead"), "the test", Duration::from_secs(600));
        Self {
            runner: BackgroundRunner::new(claude(&sealed)),
            lead: task.take_over(bid).await.unwrap(),
            sealed,
        }
    }

    async fn launch(&self, prompt: &str, settings: Settings) -> Target {
        self.assign(
            self.runner.launch(NAME, self.sealed.project(), prompt, &settings).await.unwrap(),
        )
        .await
    }

    /// Launches a session whose one command runs `script` and then waits.
    async fn launch_job(&self, script: &str) -> Target {
        fs::write(self.sealed.project().join("job.sh"), format!("{script}\nsleep 600\n")).unwrap();
        let target = self.launch("@@run sh job.sh", Settings::new()).await;
        eventually("the job runs", || runs(&self.sealed, "sleep 600")).await;
        target
    }

    async fn assign(&self, binding: Binding) -> Target {
        let (lead, agent) = (&self.lead, Party::agent("coder"));
        let id = lead.next_attempt(&"subtask".parse().unwrap()).await.unwrap();
        let claims = [Claim::write(self.sealed.project()).await.unwrap()];
        let assign = Assign::new(claims).with_proof(Scope::Observed);
        lead.submit(&lead.envelope(&id, assign).addressed_to(agent.clone())).await.unwrap();
        lead.submit(&Envelope::new(&id, agent, lead.epoch(), binding)).await.unwrap();
        lead.target(&id.subtask).await.unwrap()
    }

    /// The host offers no events, so this asks until it gets the answer.
    async fn until(&self, target: &Target, wanted: impl Fn(&Observation) -> bool) -> Observation {
        let mut last = None;
        let asking = async {
            loop {
                let seen = self.lead.query(&self.runner, target).await.unwrap().observation;
                if wanted(&seen) {
                    return seen;
                }
                last = Some(seen.detail);
                sleep(Duration::from_millis(200)).await;
            }
        };
        timeout(HANG_GUARD, asking).await.unwrap_or_else(|_| panic!("it stays at {last:?}"))
    }

    fn host(&self, arguments: &[&str]) -> bool {
        self.sealed.command("claude").args(arguments).output().unwrap().status.success()
    }

    /// A runner whose `claude` is a script. `$CLAUDE` in it is the real one.
    fn behind(&self, script: &str) -> BackgroundRunner {
        let path = self.sealed.wrapper(script);
        BackgroundRunner::new(
            claude(&self.sealed).env("CLAUDE", self.sealed.binary("claude")).binary(path),
        )
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.host(&["daemon", "stop", "--any"]);
    }
}

#[tokio::test]
async fn a_launch_is_found_by_name_and_its_result_comes_from_the_transcript() {
    let scene = Scene::new().await;
    let (runner, project) = (&scene.runner, scene.sealed.project());
    assert_eq!(runner.find(NAME, project).await.unwrap(), None);
    let settings = Settings::new()
        .model("claude-sonnet-4-6")
        .effort("low")
        .permissions(PermissionMode::AcceptEdits);
    let target = scene.launch("/cost\n@@patch made.txt hello", settings).await;

    let later = BackgroundRunner::new(claude(&scene.sealed));
    assert_eq!(later.find(NAME, project).await.unwrap().as_ref(), Some(&target.binding));
    let again = later.launch(NAME, project, "@@say twice", &Settings::new()).await;
    assert_eq!(again.unwrap_err().code(), Code::KeyConflict);

    let seen = scene.until(&target, |seen| seen.state == RunState::Completed).await;
    assert!(!seen.respawned);
    assert!(String::from_utf8_lossy(&seen.raw[1]).contains("made.txt"), "the logs are evidence");
    assert_eq!(fs::read_to_string(project.join("made.txt")).unwrap().trim(), "hello");
    let request = scene.sealed.model().wait_for_prompt("@@patch made.txt hello").await;
    assert_eq!(request.model(), "claude-sonnet-4-6");
    assert_eq!(request.json().unwrap()["output_config"]["effort"], "low");

    let stumbles = scene.behind(r#"mkdir "$HOME/failed" && exit 1; exec "$CLAUDE" "$@""#);
    assert!(stumbles.result(&target).await.unwrap().is_some());
    assert_eq!(scene.behind("exit 1").result(&target).await.unwrap_err().code(), Code::HostExited);

    let late = scene.lead.cancel(runner, &target, HANG_GUARD).await;
    assert_eq!(late.unwrap_err().code(), Code::NotCancellable);
    assert!(!runner.proof(&target).await.unwrap().stopped(), "an idle worker still runs");
    assert!(runner.stop(&target, None).await.unwrap().stopped());
    let result = scene.lead.recover(&later, &target).await.unwrap().unvalidated;
    assert!(result.text.starts_with("ran: ") && result.text.contains("made.txt"), "{result:?}");
}

#[tokio::test]
async fn a_cancel_is_proven_by_the_row_and_a_stop_ends_what_escaped() {
    let scene = Scene::new().await;
    let target = scene.launch_job("(setsid sleep 601 &)").await;
    eventually("the job escapes", || runs(&scene.sealed, "sleep 601")).await;
    assert_eq!(
        scene.lead.recover(&scene.runner, &target).await.unwrap_err().code(),
        Code::NoResult
    );

    let pretends = scene.behind(r#"[ "$1" = stop ] || exec "$CLAUDE" "$@""#);
    let unproven = scene.lead.cancel(&pretends, &target, Duration::from_secs(5)).await;
    assert!(!unproven.is_ok_and(|cancellation| cancellation.handshake.is_ok()));
    assert!(runs(&scene.sealed, "sleep 600"));

    let stops_and_fails = scene.behind(r#""$CLAUDE" "$@"; [ "$1" != stop ]"#);
    scene.lead.cancel(&stops_and_fails, &target, HANG_GUARD).await.unwrap().handshake.unwrap();
    let early = scene.lead.reconcile(&scene.runner, &target).await;
    assert_eq!(early.unwrap_err().code(), Code::ProofInsufficient);
    assert!(runs(&scene.sealed, "sleep 601"));

    let stopped = scene.lead.cancel_and_stop(&scene.runner, &target, HANG_GUARD).await.unwrap();
    assert!(stopped.stop.unwrap().unwrap().stopped());
    assert!(!runs(&scene.sealed, "sleep 600") && !runs(&scene.sealed, "sleep 601"));
    assert_eq!(scene.lead.reconcile(&scene.runner, &target).await.unwrap().scope, Scope::Observed);
}

#[tokio::test]
async fn anything_but_exactly_one_matching_row_is_unknown() {
    let scene = Scene::new().await;
    let target = scene.launch("@@run touch x", Settings::new()).await;
    let waiting = scene.until(&target, |seen| seen.state == RunState::NeedsInput).await;
    assert!(waiting.detail.contains("claude attach"), "{}", waiting.detail);
    let assert_unknown = async |runner: &BackgroundRunner, target: &Target| {
        assert_eq!(runner.observe(target).await.unwrap().state, RunState::Unknown);
        assert_eq!(runner.interrupt(target).await.unwrap().state, RunState::Unknown);
        assert!(!runner.proof(target).await.unwrap().stopped());
        assert_eq!(
            runner.stop(target, None).await.unwrap_err().code(),
            Code::ReconciliationRequired
        );
    };

    let listed = String::from_utf8(waiting.raw[0].clone()).unwrap();
    let mut row = serde_json::from_str::<Value>(&listed).unwrap()[0].take();
    row["state"] = "stopped".into();
    row.as_object_mut().unwrap().retain(|field, _| field != "pid" && field != "status");
    let with = |field: &str, value: &str| {
        let mut row = row.clone();
        row[field] = value.into();
        format!("echo '[{row}]'")
    };
    let honest = scene.behind(&with("name", "renamed"));
    assert_eq!(honest.observe(&target).await.unwrap().state, RunState::Interrupted);
    let scripts = [
        format!("echo '[{row},{row}]'"),
        format!("echo '[{row},'"),
        format!("echo '[{row}]'; exit 1"),
        with("id", "00000000"),
        with("kind", "interactive"),
        with("cwd", scene.sealed.home().to_str().unwrap()),
        with("sessionId", "00000000-0000-4000-8000-000000000000"),
    ];
    for script in scripts {
        assert_unknown(&scene.behind(&script), &target).await;
    }

    let mut pinned = target.clone();
    pinned.binding = scene.runner.pin(pinned.binding).await.unwrap();
    assert_eq!(scene.runner.observe(&pinned).await.unwrap().state, RunState::NeedsInput);
    pinned.binding.data["worker"]["start_time"] = 1.into();
    assert_unknown(&scene.runner, &pinned).await;

    let key = target.binding.run.as_deref().unwrap();
    assert!(scene.host(&["stop", key]) && scene.host(&["rm", key]));
    assert_unknown(&scene.runner, &target).await;
}

#[tokio::test]
async fn a_turn_that_a_hook_ends_is_not_running_for_ever() {
    let scene = Scene::new().await;
    let project = scene.sealed.project();
    let hook = json!({"type": "command", "command": r#"touch ended; echo '{"continue":false}'"#});
    let settings = json!({"hooks": {"PostToolUse": [{"hooks": [hook]}]}});
    fs::write(project.join(".claude/settings.json"), settings.to_string()).unwrap();
    let target = scene.launch("@@run echo hi", Settings::new()).await;
    eventually("the hook runs", || project.join("ended").exists()).await;
    let seen = scene.until(&target, |seen| seen.state == RunState::Failed).await;
    assert!(seen.detail.contains("PostToolUse"), "{}", seen.detail);
}

#[tokio::test]
async fn a_respawn_is_recorded_and_its_first_command_is_still_stopped() {
    let scene = Scene::new().await;
    let mut target = scene.launch_job("").await;
    target.binding = scene.runner.pin(target.binding).await.unwrap();
    let (host, id) = (claude(&scene.sealed), target.binding.conversation.clone().unwrap());
    let worker = host.inspect(&id).await.unwrap().owner.unwrap().pid.unwrap();
    assert!(scene.sealed.processes().iter().any(|process| process.pid() == worker));
    let kill = format!("kill -KILL {worker}");
    assert!(scene.sealed.command("sh").args(["-c", &kill]).status().unwrap().success());
    assert!(!scene.runner.proof(&target).await.unwrap().stopped());

    // The daemon waits some ten seconds, and asking it all the while would only cost time.
    eventually("it continues", || scene.sealed.model().requests().len() > 1).await;
    // The model may answer or run the command again, by what the transcript had at the kill.
    scene.until(&target, |seen| seen.respawned).await;
    let entries = scene.lead.log(0).next_page().await.unwrap();
    let recorded = |body: &Body| matches!(body, Body::Status(status) if status.respawned);
    assert!(entries.iter().any(|entry| recorded(entry.envelope.body())));

    assert!(runs(&scene.sealed, "sleep 600"));
    assert!(scene.runner.stop(&target, None).await.unwrap().stopped());
    assert!(!runs(&scene.sealed, "sleep 600"));
    assert!(scene.runner.observe(&target).await.unwrap().respawned, "the transcript remembers");
}

#[tokio::test]
async fn what_cannot_be_launched_is_refused_by_name() {
    let scene = Scene::new().await;
    let (project, plain) = (scene.sealed.project(), Settings::new());
    let cases = [
        (NAME, scene.sealed.home(), "hi".to_owned(), plain.clone(), Code::HostRefused),
        (NAME, &project.join("missing"), "hi".into(), plain.clone(), Code::MissingDirectory),
        ("two words", project, "hi".into(), plain.clone(), Code::InvalidArgument),
        (NAME, project, " ".into(), plain.clone(), Code::EmptyPrompt),
        (NAME, project, "x".repeat(300_000), plain.clone(), Code::PromptTooLarge),
        (NAME, project, "hi".into(), plain.clone().instructions("be brief"), Code::Unsupported),
        (NAME, project, "hi".into(), plain.clone().effort("extreme"), Code::InvalidArgument),
        (
            NAME,
            project,
            "hi".into(),
            plain.clone().time_limit(collab_testkit::HANG_GUARD),
            Code::Unsupported,
        ),
    ];
    let keyed = scene.runner.launch(NAME, project, Prompt::new("hi").key("once"), &plain).await;
    assert_eq!(keyed.unwrap_err().code(), Code::Unsupported);
    for (name, directory, prompt, settings, code) in cases {
        let refused = scene.runner.launch(name, directory, Prompt::new(prompt), &settings).await;
        assert_eq!(refused.unwrap_err().code(), code);
    }
    assert!(scene.sealed.model().requests().is_empty());
}
