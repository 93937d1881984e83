//! Rules, budgets, notifications and the inbox, on the real hosts and with no caller alive.

use collab_testkit::{McpServer, eventually};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::collab::{Collab, on_both_hosts, text, unconfined};

on_both_hosts!(
    rules_decide_two_commands_and_the_third_is_announced_and_answered_from_the_inbox,
    a_decline_binds_what_the_host_would_do_unasked,
    rules_name_files_by_their_real_paths_and_tools_by_one_name,
    a_model_that_loops_is_stopped_by_a_budget_and_goes_on_when_that_is_raised,
    a_budget_in_dollars_is_counted_at_each_request,
);

const CONFIG: &str = ".config/collab/config.toml";

fn configure(collab: &Collab, config: &str) {
    collab.write(collab.sealed.home().join(CONFIG), config);
}

fn notified(collab: &Collab) -> Vec<Value> {
    let file = collab.sealed.home().join(CONFIG).with_file_name("notified");
    let lines = std::fs::read_to_string(file).unwrap_or_default();
    lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

async fn rules_decide_two_commands_and_the_third_is_announced_and_answered_from_the_inbox(
    host: &str,
) {
    let collab = Collab::new();
    configure(
        &collab,
        &format!(
            "[defaults]\nhost = '{host}'\n[rules.decline]\ncommands = ['mkdir *']\n[notify]\ncommand = 'cat >> notified'"
        ),
    );
    collab.write(
        "rules.toml",
        "\u{feff}[Rules.Accept]\r\nUnsandboxed = ['touch accepted', 'mkdir *']\r\n",
    );
    let prompt =
        "@@run touch accepted\n@@then @@run mkdir declined\n@@then @@run touch 'asked; $(x)'";
    let mut caller = collab.spawn(&["run", "--name", "night", "--rules", "rules.toml", prompt]);
    caller.until("turn_started").await;
    caller.signal_group(Signal::SIGKILL);
    collab.write("rules.toml", "[accept]\nunsandboxed = ['*']");

    eventually("the notification", || !notified(&collab).is_empty()).await;
    let (told, waiting) = (notified(&collab).remove(0), collab.ok(&["inbox"]).await);
    assert_eq!(
        [&told["type"], &waiting["type"], &waiting["kind"]],
        ["needs_input", "waiting", "review"]
    );
    assert!(told["command"] == waiting["command"] && text(&told["summary"]).contains("asked; "));
    collab.ok(&text(&waiting["command"]).split(' ').skip(1).collect::<Vec<_>>()).await;

    let ended = collab.ok(&["wait", "NIGHT"]).await;
    assert_eq!(
        ["accepted", "declined", "asked; $(x)"].map(|name| collab.file(name).exists()),
        [true, false, true]
    );
    assert!(text(&ended["denied"][0]["reason"]).contains("mkdir *"), "{ended}");
    assert!(
        collab
            .sealed
            .model()
            .requests()
            .last()
            .unwrap()
            .body()
            .unwrap()
            .contains("declines this: mkdir *")
    );
    let log = collab.log("last").await;
    let decided = log.of_type("review_decided");
    assert_eq!([&decided[0]["rule"], &decided.last().unwrap()["by"]], ["touch accepted", "person"]);
    assert!(collab.json(&["inbox"]).await.lines.is_empty());
}

async fn a_decline_binds_what_the_host_would_do_unasked(host: &str) {
    let collab = Collab::new();
    collab.write(
        collab.sealed.home().join(".claude/settings.json"),
        json!({"permissions": {"allow": ["Bash", "Write"]}, "disableAllHooks": true}),
    );
    collab.write("rules.toml", "[decline]\ncommands = ['touch bad']\nfiles = ['secret/**']");
    let prompt =
        "@@try true && env touch bad\n@@then @@patch secret/key x\n@@then @@try touch good";
    let modes: &[&[&str]] = match host {
        "claude" => &[&["--no-customisations"], &["--permission-mode", "dontAsk"]],
        _ => &[&["--approval-policy", "never"], &["--sandbox", "danger-full-access"]],
    };
    for mode in modes {
        let ended =
            collab.run(host, &[mode, &["--rules", "rules.toml", prompt][..]].concat()).await;
        assert_eq!(ended.exits(0)["denied"].as_array().unwrap().len(), 2, "{ended:?}");
        assert!(!collab.file("bad").exists() && !collab.file("secret").exists());
        std::fs::remove_file(collab.file("good")).unwrap();
    }

    collab
        .run(host, &[unconfined(host), &["--deny-tool", "Bash", "@@try touch good"]].concat())
        .await
        .exits(0);
    assert!(!collab.file("good").exists());
}

async fn rules_name_files_by_their_real_paths_and_tools_by_one_name(host: &str) {
    let (collab, server) = (Collab::new(), McpServer::start());
    collab.write("mcp.json", server.config("kit"));
    collab.write("rules.toml", "[accept]\nfiles = ['src/**']\ntools = ['mcp__kit__e*']");
    collab.write("src/lib.rs", "");
    std::os::unix::fs::symlink("..", collab.file("src/up")).unwrap();
    let prompt = "@@patch src/new.rs x\n@@then @@patch src/up/outside x\n@@then @@tool mcp__kit__echo {}\n@@then @@tool mcp__kit__ask {}";
    let args = ["--approve", "none", "--rules", "rules.toml", "--mcp-config", "mcp.json", prompt];
    let ended = collab.run(host, &args).await;
    assert!(collab.file("src/new.rs").exists() && !collab.file("outside").exists(), "{ended:?}");
    assert_eq!(server.calls(), [("echo".to_owned(), json!({}))], "{ended:?}");
}

async fn a_model_that_loops_is_stopped_by_a_budget_and_goes_on_when_that_is_raised(host: &str) {
    let collab = Collab::new();
    let session = collab
        .detach(host, &[unconfined(host), &["--budget-tokens", "45", "@@loop sleep 1"]].concat())
        .await;
    collab.no_process_is_left().await;
    let requests = collab.sealed.model().requests().len();
    assert!((3..=5).contains(&requests), "three requests spend it, and there were {requests}");
    assert_eq!(collab.json(&["wait", &session]).await.exits(1)["error"]["code"], "budget");
    assert_eq!(collab.ok(&["inbox"]).await["kind"], "budget");

    assert_eq!(
        collab.json(&["send", &session, "@@say no"]).await.exits(1)["error"]["code"],
        "budget"
    );
    collab.ok(&["send", &session, "--budget-tokens", "1_000", "@@say on"]).await;
    assert_eq!(
        collab.sealed.model().requests()[requests].directives(),
        ["@@loop sleep 1", "@@say on"]
    );
    assert!(collab.json(&["inbox"]).await.lines.is_empty());
}

async fn a_budget_in_dollars_is_counted_at_each_request(host: &str) {
    let collab = Collab::new();
    let args = [unconfined(host), &["--budget-cost", "0.0004", "@@loop sleep 1"]].concat();
    if host == "codex" {
        assert!(
            collab
                .run(host, &args)
                .await
                .refused(2, "unsupported")
                .contains("[price.\"scripted\"]")
        );
        configure(&collab, "[price.scripted]\ninput = 4\noutput = 20");
    }
    let ended = collab.run(host, &args).await;
    assert_eq!(ended.exits(1)["error"]["code"], "budget");
    let spent = collab.ok(&["status", "last"]).await["spent"]["cost"].as_f64().unwrap();
    assert!((0.0004..0.00071).contains(&spent), "{spent}");
}

#[tokio::test]
async fn a_notification_that_fails_is_shown_holds_nothing_up_and_outlives_a_kill() {
    let collab = Collab::new();
    configure(
        &collab,
        "[notify]\ncommand = 'test -e works && cat >> notified'\non = ['needs_input', 'turn_ended']",
    );
    let session = collab.detach("codex", &["@@run touch x"]).await;
    while collab.ok(&["status", &session]).await["notify_failure"].is_null() {}
    collab.kill_worker(&session).await;

    collab.write(collab.sealed.home().join(CONFIG).with_file_name("works"), "");
    collab.json(&["wait", &session]).await.exits(3);
    eventually("both notifications", || notified(&collab).len() == 2).await;
    let told = notified(&collab);
    assert!(
        told[0]["type"] == "needs_input"
            && told[1]["type"] == "turn_ended"
            && told[0]["id"] != told[1]["id"]
    );
    collab.no_process_is_left().await;
    assert!(collab.json(&["inbox"]).await.lines.is_empty());
}

#[tokio::test]
async fn a_bad_configuration_or_file_of_rules_is_refused_with_its_line() {
    let collab = Collab::new();
    for (config, problem) in [
        ("[defaults]\n\ntimeuot = '1m'", "line 3: unknown key \"timeuot\"; did you mean timeout?"),
        ("[defaults]\nsandbox = 'wide'", "line 2"),
        ("[rules.decline]\ncommands = [\n'ls',\n'git * push',\n]", "line 4"),
        ("[rules.declin]\ncommands = ['ls']", "line 1"),
        ("[budget]\ntokens = 1\ncost = -1", "line 3"),
        ("[price.x]\ninput = 1", "output"),
        ("[notify]\ncommand = 'x'\non = ['never']", "line 3"),
    ] {
        configure(&collab, config);
        let message = collab.run("codex", &["hi"]).await.refused(2, "invalid_argument");
        assert!(message.contains("config.toml") && message.contains(problem), "{message}");
    }
    configure(
        &collab,
        "[defaults]\nmodel = 'from-the-file'\neffort = 'low'\npermission-mode = 'plan'",
    );
    collab.write("rules.toml", "[accept]\ncomands = []");
    assert!(
        collab
            .run("codex", &["--rules", "rules.toml", "hi"])
            .await
            .refused(2, "invalid_argument")
            .contains("rules.toml, line 2")
    );
    assert!(collab.sealed.model().requests().is_empty());

    collab.run("codex", &["--effort", "high", "hi"]).await.exits(0);
    let settings = collab.ok(&["status", "last"]).await["settings"].take();
    assert_eq!([&settings["model"], &settings["effort"]], ["from-the-file", "high"]);
    let found = collab.json(&["doctor", "--host", "codex"]).await;
    assert_eq!(
        found.of_type("config")[0]["settings"][0],
        json!({"key": "defaults.effort", "value": "low"})
    );
}

#[tokio::test]
async fn sessions_are_found_by_name_listed_shown_in_full_and_all_stopped() {
    let collab = Collab::new();
    let long = format!("@@say {}end", "word ".repeat(100));
    collab.run("codex", &["--name", "first", "--key", "k", &long]).await.exits(0);
    collab.run("codex", &["--name", "first", "--key", "k", &long]).await.exits(0);
    collab.run("codex", &["--name", "First", "hi"]).await.refused(2, "key_conflict");
    collab.run("codex", &["--name", "last", "hi"]).await.refused(2, "invalid_argument");
    let printed = async |args: &[&str]| {
        String::from_utf8(collab.command(args).output().await.unwrap().stdout).unwrap()
    };
    let listed = printed(&["ls"]).await;
    assert!(
        ["first", "completed", "@@say word"].iter().all(|part| listed.contains(part)),
        "{listed}"
    );
    assert_eq!(printed(&["show", "first"]).await.matches("word end").count(), 2);
    collab.ok(&["rm", "first"]).await;

    collab.detach("codex", &["--name", "first", "@@hold never"]).await;
    collab.write(
        "plan.toml",
        "id = 'night'\n[[subtask]]\nid = 'a'\nhost = 'codex'\nprompt = '@@hold plan'",
    );
    collab.ok(&["task", "run", "plan.toml", "--detach"]).await;
    collab.sealed.model().wait_for_prompt("@@hold plan").await;
    let stopped = collab.json(&["stop", "--all"]).await;
    assert!(
        stopped.exits(0)["stopped"] == true && stopped.of_type("task")[0]["state"] == "cancelled"
    );
    collab.no_process_is_left().await;
}
