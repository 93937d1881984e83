//! Judges, candidates and leads, under default permissions.

use std::{fs, process::Stdio, time::Duration};

use collab_testkit::{HANG_GUARD, eventually};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{asking, in_order, row, standing};
use crate::collab::{Collab, Finished, PROGRAM, on_both_hosts, text};

on_both_hosts!(
    a_judge_rejects_once_the_writer_mends_and_one_commit_lands,
    of_three_candidates_the_judges_pick_lands,
    a_lead_delegates_on_both_hosts_answers_a_question_and_all_lands_once,
    a_persons_own_agent_leads_and_exits_while_the_work_goes_on,
    a_message_reaches_a_running_turn_and_no_other_process_reaches_its_tools,
);

pub(super) fn tool(name: &str, arguments: Value) -> String {
    // The model would take a directive in an argument for the end of an `@@if`.
    format!("@@tool mcp__collab__{name} {}", arguments.to_string().replace('@', r"\u0040"))
}

/// Directives that follow each other in one turn.
pub(super) fn steps(all: &[String]) -> String {
    all.join("\n@@then ")
}

impl Collab {
    pub(super) fn for_teams() -> Self {
        let collab = Self::new();
        collab.repository(&[("test.sh", "test ! -e broken")]);
        collab
    }

    /// A plan of `examples/teams` with scripted prompts. `host` takes the part that Claude Code has there.
    fn example(&self, name: &str, host: &str, prompts: &[(&str, &str)]) {
        let file = format!("{}/examples/teams/{name}.toml", env!("CARGO_MANIFEST_DIR"));
        let mut plan = fs::read_to_string(file).unwrap().replace("./test.sh", "sh test.sh");
        if host == "codex" {
            let parts: Vec<_> =
                plan.split("claude").map(|it| it.replace("codex", "claude")).collect();
            plan = parts.join("codex");
        }
        for (prompt, script) in prompts {
            assert!(plan.contains(prompt));
            plan = plan.replace(&format!("\"{prompt}\""), &json!(script).to_string());
        }
        self.write("plan.toml", plan);
    }

    /// Runs the plan to its end, with its coordinator killed again and again.
    async fn run_under_kills(&self) -> Finished {
        let seed = std::env::var("COLLAB_TEST_SEED").map_or(7, |seed| seed.parse().unwrap());
        let mut random = fastrand::Rng::with_seed(seed);
        for kills in 0..200 {
            let mut run = self.spawn(&["task", "run", "plan.toml"]);
            for _ in 0..random.usize(1..8) {
                run.next().await;
            }
            tokio::time::sleep(Duration::from_millis(random.u64(..60))).await;
            run.signal_group(Signal::SIGKILL);
            let run = run.finish().await;
            if !run.of_type("task").is_empty() || !run.of_type("error").is_empty() {
                assert!(kills >= 3, "seed {seed}: only {kills} kills: {run:#?}");
                break;
            }
        }
        self.json(&["task", "run", "plan.toml"]).await
    }

    pub(super) fn landed(&self, task: &str) -> Vec<String> {
        let format = "--format=%(trailers:key=Collab-Subtask,valueonly,separator=)";
        let log = self.git(&["log", format, &format!("collab/{task}")]);
        let mut ids: Vec<_> = log.lines().map(str::to_owned).collect();
        ids.sort();
        ids
    }

    /// The prompts that had these words.
    fn told(&self, words: &str) -> Vec<String> {
        let requests = self.sealed.model().requests();
        let mut prompts: Vec<_> = requests.iter().map(|it| it.prompt().to_owned()).collect();
        prompts.retain(|prompt| prompt.contains(words));
        prompts.sort();
        prompts.dedup();
        prompts
    }
}

async fn a_judge_rejects_once_the_writer_mends_and_one_commit_lands(host: &str) {
    let collab = Collab::for_teams();
    let writer = "@@patch api draft\n@@if handle errors @@patch errors handled";
    let judge = format!(
        "{}\n@@if +handled {}",
        steps(&[
            "@@try cat api".into(),
            tool("verdict", json!({"accept": false, "reason": "handle errors"}))
        ]),
        tool("verdict", json!({"accept": true, "reason": "good"})),
    );
    collab.example(
        "judge",
        host,
        &[("Add rate limiting to the API.", writer), ("Be strict about error handling.", &judge)],
    );
    let finished = collab.run_under_kills().await;
    let api = row(finished.exits(0), "api");
    assert_eq!([&api["attempt"], &api["judge"]["attempt"]], [2, 2]);
    assert_eq!(
        (&api["changed"], &api["verdict"]["reason"]),
        (&json!(["api", "errors"]), &json!("good"))
    );
    assert_eq!(collab.landed("judged"), ["api"]);
    assert_eq!(
        collab.json(&["ls"]).await.lines.len(),
        3,
        "a rejection goes back to its conversation"
    );

    let requests = collab.sealed.model().requests();
    let judged: Vec<_> =
        requests.iter().filter(|it| it.prompt().starts_with("You are the judge")).collect();
    let ours = judged[0].tools().iter().filter(|name| name.starts_with("mcp__collab"));
    assert_eq!(ours.collect::<Vec<_>>(), ["mcp__collab__verdict"]);
    assert!(
        judged[1].body().unwrap().matches("draft").count()
            > judged[0].body().unwrap().matches("draft").count(),
        "it can read the work"
    );
    collab.no_process_is_left().await;
}

async fn of_three_candidates_the_judges_pick_lands(host: &str) {
    let collab = Collab::for_teams();
    let verdict = |candidate| {
        tool("verdict", json!({"accept": true, "reason": "simple", "candidate": candidate}))
    };
    let judge = steps(&[verdict(4), verdict(2), verdict(3)]);
    collab.example(
        "candidates",
        host,
        &[
            ("Make the parser faster.", "@@patch parser fast"),
            ("Prefer the simplest change that works.", &judge),
        ],
    );
    let finished = collab.run_under_kills().await;
    let parser = row(finished.exits(0), "parser");
    let candidates = parser["candidates"].as_array().unwrap();
    let states: Vec<_> = candidates.iter().map(|it| &it["state"]).collect();
    assert_eq!(states, ["cancelled", "completed", "cancelled"]);
    assert_eq!(
        (&parser["commit"], collab.landed("contest")),
        (&candidates[1]["commit"], vec!["parser".into()])
    );
    assert_eq!(collab.git(&["show", &format!("{}:parser", text(&candidates[2]["work"]))]), "fast");

    let case = collab.told("You are the judge between").concat().to_lowercase();
    assert!(
        case.contains("candidate 3 reports") && !case.contains("codex") && !case.contains("claude"),
        "{case}"
    );
    assert!(text(&parser["judge"]["text"]).contains("error: you have given your verdict"));
    collab.no_process_is_left().await;
}

/// Three delegations, one of them twice. `b` runs on `host`, and asks this before it writes.
fn delegations(host: &str, question: &str) -> Vec<String> {
    let delegate = |id: &str, host: &str, prompt: &str, after: &[&str]| {
        tool("delegate", json!({"id": id, "host": host, "prompt": prompt, "after": after}))
    };
    vec![
        delegate("a", "claude", "@@patch a one", &[]),
        delegate("a", "claude", "@@patch a one", &[]),
        delegate("b", host, &tool("ask", json!({"question": question})), &[]),
        delegate("c", "codex", "@@try cp a c", &["a"]),
    ]
}

fn answer() -> String {
    tool("answer", json!({"id": "b", "text": "@@patch b two"}))
}

async fn a_lead_delegates_on_both_hosts_answers_a_question_and_all_lands_once(host: &str) {
    let collab = Collab::for_teams();
    // It is woken with only the news, so the question itself has to say what to do.
    let calls = delegations(host, &format!("Which word?\n{}", answer()));
    collab.example(
        "lead",
        host,
        &[("Split the migration to the new logger, and see it through.", &steps(&calls))],
    );

    let sees_what_landed = "check = 'test -e a -a -e b -a -e c'";
    collab.write("plan.toml", collab.read("plan.toml") + sees_what_landed);

    let finished = collab.run_under_kills().await;
    let status = finished.exits(0);
    assert_eq!(collab.landed("migration"), ["a", "b", "c"]);
    assert_eq!(collab.git(&["show", "collab/migration:b", "collab/migration:c"]), "two\none");
    assert_eq!(
        (&row(status, "c")["lead"], standing(status, "lead").0),
        (&json!("lead"), "completed")
    );
    in_order(&collab.story("migration").await, &["ASK b", "ANSWER b", "SETTLE b", "SETTLE lead"]);
    let news = collab.told("There is news from your team").concat();
    for words in ["`a` completed", "`b` completed", "`c` completed", "`b` asks"] {
        assert_eq!(news.matches(words).count(), 1, "{words} in {news}");
    }
    collab.no_process_is_left().await;
}

async fn a_persons_own_agent_leads_and_exits_while_the_work_goes_on(host: &str) {
    let collab = Collab::for_teams();
    collab.example("outside", host, &[]);
    let plain = async |arguments: &[&str]| {
        let mut command = tokio::process::Command::from(collab.sealed.command(host));
        command
            .env("COLLAB_STORE", &collab.store)
            .args(arguments)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = tokio::time::timeout(HANG_GUARD, command.output()).await.unwrap().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let say = async |calls: &[String]| match host {
        "claude" => plain(&["--allowedTools=mcp__collab", "-p", &steps(calls)]).await,
        _ => plain(&["exec", &steps(calls)]).await,
    };
    let everywhere: &[_] = if host == "claude" { &["--scope=user"] } else { &[] };
    let plan = collab.file("plan.toml").display().to_string();
    plain(
        &[&["mcp", "add", "collab"], everywhere, &["--", PROGRAM, "mcp", "--plan", &plan]].concat(),
    )
    .await;
    if host == "codex" {
        let names: Vec<_> =
            collab.sealed.env().into_iter().map(|it| it.0).chain(["COLLAB_STORE".into()]).collect();
        let entry = format!(
            "[mcp_servers.collab]\nenv_vars = {names:?}\ndefault_tools_approval_mode = 'approve'"
        );
        collab.configure_codex(|config| config.replace("[mcp_servers.collab]", &entry));
    }

    // Its delegate's own server must take the place of the one that was just added.
    let mut calls = delegations(host, "Which word?");
    calls.push(tool("wait", json!({"ids": ["b"]})));
    let waited = say(&calls).await;
    assert!(waited.contains("`b` asks") && waited.contains("Which word?"), "{waited}");
    let status = collab.ok(&["task", "status", "team"]).await;
    let coordinator =
        nix::unistd::Pid::from_raw(status["coordinator_pid"].as_i64().unwrap() as i32);
    nix::sys::signal::kill(coordinator, Signal::SIGKILL).unwrap();
    eventually("it is gone", || {
        collab.sealed.processes().iter().all(|it| it.pid() as i32 != coordinator.as_raw())
    })
    .await;

    let found = say(&[tool("status", json!({}))]).await;
    assert!(
        found.contains("Its question: Which word?") && found.contains(&collab.store),
        "{found}"
    );
    say(&[answer()]).await;
    collab.json(&["task", "wait", "team"]).await.exits(0);
    assert_eq!(collab.landed("team"), ["a", "b", "c"]);

    say(&[tool("delegate", json!({"id": "d", "prompt": "@@patch d more"}))]).await;
    collab.json(&["task", "wait", "team"]).await.exits(0);
    assert_eq!(collab.landed("team"), ["a", "b", "c", "d"]);
    collab.no_process_is_left().await;
}

async fn a_message_reaches_a_running_turn_and_no_other_process_reaches_its_tools(host: &str) {
    let collab = Collab::new();
    let member = |id, prompt: &str, keys: &str| {
        asking(id, host, prompt, &format!("team = 'member'\nwrites = []\n{keys}"))
    };
    let message = |to| tool("message", json!({"to": to, "text": format!("@@say heard by {to}")}));
    let sender = steps(&[message("busy"), message("later")]);
    let gate = asking("gate", "codex", "@@hold gate", "writes = []");
    let later = member("later", "@@say unheard", "after = ['busy', 'sender']");
    collab.plan(
        "t",
        &[
            member("busy", "@@hold busy", ""),
            gate,
            member("sender", &sender, "after = 'gate'"),
            later,
        ],
    );
    let run = collab.start_plan("t");
    eventually("its turn runs", || !collab.told("@@hold busy").is_empty()).await;

    let relay = collab
        .sealed
        .processes()
        .into_iter()
        .find(|it| it.command().contains("collab relay "))
        .unwrap();
    let mut intruder =
        collab.command(&["relay", relay.command().trim().rsplit(' ').next().unwrap()]);
    let mut intruder = intruder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // With its stdin open, it ends only because the worker hangs up.
    let _stdin = intruder.stdin.take();
    tokio::time::timeout(HANG_GUARD, intruder.wait()).await.unwrap().unwrap();

    collab.sealed.model().release("gate");
    collab.until_row("t", "sender", |row| row["state"] == "completed").await;
    collab.sealed.model().release("busy");
    let finished = run.finish().await;
    for id in ["busy", "later"] {
        let it = row(finished.exits(0), id);
        assert_eq!((&it["text"], &it["attempt"]), (&json!(format!("heard by {id}")), &json!(1)));
    }
    assert_eq!(collab.told("who is not your user, writes:\n> @@say heard by busy").len(), 1);
}

#[tokio::test]
async fn a_person_judges_and_answers_from_the_inbox() {
    let collab = Collab::for_teams();
    let prompt = format!(
        "{}\n@@if shorter @@patch b short",
        tool("ask", json!({"question": "Which file?"}))
    );
    let keys = "team = 'member'\njudge = 'person'";
    collab.plan("t", &["[land]\ncheck = 'true'\n".into(), asking("a", "codex", &prompt, keys)]);
    let run = collab.start_plan("t");
    let waits_for = async |code: &str, attempt: u32| {
        collab
            .until_row("t", "a", |row| {
                row["reason"]["code"] == code
                    && row["attempt"] == attempt
                    && (code == "verdict") == row["claims_held"]
            })
            .await;
        collab.ok(&["inbox"]).await
    };
    let asked = waits_for("question", 1).await;
    collab.json(&["task", "accept", "t", "a"]).await.refused(2, "invalid_argument");
    let [session, review] = ["session", "review"].map(|key| text(&asked[key]));
    collab.ok(&["answer", &session, &review, "accept", "--text", "@@patch a long"]).await;

    assert_eq!(waits_for("verdict", 2).await["command"], "collab task accept t a");
    collab.ok(&["task", "reject", "t", "a", "--reason", "shorter"]).await;
    waits_for("verdict", 3).await;
    assert_eq!(collab.landed("t"), [""; 0]);
    collab.ok(&["task", "accept", "t", "a"]).await;
    assert_eq!(row(run.finish().await.exits(0), "a")["changed"], json!(["a", "b"]));
}

#[tokio::test]
async fn a_person_picks_a_candidate_by_its_id() {
    let collab = Collab::for_teams();
    let keys = "judge = 'person'\ncandidates = [{}, { prompt = '@@patch a second' }]";
    collab.plan(
        "t",
        &["[land]\ncheck = 'true'\n".into(), asking("a", "codex", "@@patch a first", keys)],
    );
    let run = collab.start_plan("t");
    collab.until_row("t", "a", |row| row["state"] == "needs_input").await;
    assert_eq!(collab.json(&["inbox"]).await.lines.len(), 2);
    assert!(
        collab
            .json(&["task", "accept", "t", "a"])
            .await
            .refused(2, "invalid_argument")
            .contains("1, 2")
    );
    collab.ok(&["task", "accept", "t", "a:2"]).await;
    run.finish().await.exits(0);
    assert_eq!(collab.git(&["show", "collab/t:a"]), "second");
}

#[tokio::test]
async fn a_silent_judge_accepts_nothing_and_what_it_writes_is_not_kept() {
    let collab = Collab::for_teams();
    let run = async |judge: &str| {
        let keys = format!(
            "retries = 2\njudge = {{ approve = 'all', rounds = 2, prompt = {} }}",
            json!(judge)
        );
        collab.plan(
            "t",
            &["[land]\ncheck = 'true'\n".into(), asking("a", "codex", "@@try echo 1 >>a", &keys)],
        );
        collab.json(&["task", "run", "t.toml", "--amend"]).await
    };
    let stuck = run("@@patch mine text").await;
    let a = row(stuck.exits(3), "a");
    assert_eq!((&a["state"], &a["reason"]["code"]), (&json!("stuck"), &json!("no_verdict")));
    assert_eq!((&a["judge"]["attempt"], collab.told("You gave no verdict").len()), (&json!(2), 1));

    let rejected = run(&tool("verdict", json!({"accept": false, "reason": "no"}))).await;
    let a = row(rejected.exits(1), "a");
    assert_eq!((&a["attempt"], &a["reason"]["code"]), (&json!(2), &json!("rejected")));
    assert_eq!(collab.git(&["log", "--all", "--format=%H", "--", "mine"]), "");
    assert_eq!(collab.landed("t"), [""; 0]);
}

#[tokio::test]
async fn with_no_judge_the_first_candidate_to_pass_wins_and_the_rest_are_stopped() {
    let collab = Collab::for_teams();
    let candidates = "writes = 'a'\ncheck = 'test -e a'\n\
        candidates = [{ prompt = '@@hold slow' }, { prompt = '@@say lazy' }, {}]";
    let next = asking("next", "codex", "@@say seen", "after = 'a'\ncheck = 'test -e a'");
    collab.plan(
        "t",
        &[
            "[land]\ncheck = 'true'\n".into(),
            asking("a", "codex", "@@patch a one", candidates),
            next,
        ],
    );
    let finished = collab.run_plan("t").await;
    assert_eq!(row(finished.exits(0), "a")["candidates"][0]["reason"]["code"], "outdone");
    assert_eq!(collab.landed("t"), ["a"]);
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn an_outside_lead_cannot_delegate_to_a_host_that_is_not_signed_in() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    let collab = Collab::new();
    collab.write("plan.toml", "id = 't'");
    let mut server = collab.command(&["mcp", "--plan", "plan.toml"]);
    server.env_remove("ANTHROPIC_API_KEY").env_remove("ANTHROPIC_AUTH_TOKEN");
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = server.stdin.take().zip(server.stdout.take()).unwrap();
    let (mut replies, mut reply) = (BufReader::new(output).lines(), String::new());
    let client = json!({"name": "claude-code", "version": "1"});
    for (method, params) in [
        (
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        ),
        ("tools/call", json!({"name": "delegate", "arguments": {"id": "a", "prompt": "Work."}})),
    ] {
        let request = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
        input.write_all(format!("{request}\n").as_bytes()).await.unwrap();
        reply = replies.next_line().await.unwrap().unwrap();
    }
    assert!(reply.contains("error: claude could not work from here"), "{reply}");
    assert_eq!(collab.ok(&["task", "status", "t"]).await["subtasks"], json!([]));
}
