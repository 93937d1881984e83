//! What makes each real agent safe, beyond the rules for every host.

use std::{fs, path::Path};

use collab_core::{Code, store::Memory};
use collab_testkit::Sealed;
use harness_session::{
    Approvals, Budget, Decision, Ending, Event, FailureKind, Outcome, Review, Session,
    SessionBuilder, Settings,
};
use host_acp::Acp;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::sealed;

fn builder(sealed: &Sealed, host: &Acp) -> SessionBuilder {
    Session::builder(host.clone(), Memory::new()).cwd(sealed.project())
}

/// Runs a turn, and answers each of its reviews alike.
async fn run(session: &Session, prompt: &str, decision: Decision) -> (Vec<Review>, Outcome) {
    let (mut turn, mut reviews) = (session.send(prompt).await.unwrap(), Vec::new());
    while let Some(event) = turn.next().await {
        if let Event::ReviewRequested(review) = event {
            session.answer(&review, decision.clone()).await.unwrap();
            reviews.push(*review);
        }
    }
    (reviews, turn.outcome().await.unwrap())
}

fn add_setting(file: &Path, key: &str, value: Value) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    let mut settings: Value =
        serde_json::from_slice(&fs::read(file).unwrap_or(b"{}".into())).unwrap();
    settings[key] = value;
    fs::write(file, settings.to_string()).unwrap();
}

pub(crate) async fn it_asks_whatever_its_own_default_and_no_accept_outlasts_its_process(
    name: &str,
) {
    let (sealed, host) = sealed(name);
    let (file, key, value) = match name {
        "opencode" => (
            ".config/opencode/opencode.json",
            "permission",
            json!({"bash": {"touch denied": "deny"}}),
        ),
        "gemini" => (
            ".gemini/settings.json",
            "general",
            json!({"defaultApprovalMode": "auto_edit", "enableAutoUpdate": false}),
        ),
        _ => (".qwen/settings.json", "tools", json!({"approvalMode": "yolo"})),
    };
    add_setting(&sealed.home().join(file), key, value);
    let (session, project) = (builder(&sealed, &host).open().await.unwrap(), sealed.project());

    let edit = format!("@@patch {} text", project.join("file").display());
    let (reviews, outcome) = run(&session, &edit, Decision::Cancel).await;
    assert_eq!(
        (&reviews[0].subject.paths, outcome.ending),
        (&vec![project.join("file")], Ending::Interrupted)
    );
    assert!(
        reviews[0].subject.diff.as_ref().unwrap().contains("\n+text\n")
            && !project.join("file").exists()
    );

    let long = format!("echo {} >> marks; touch last", "long ".repeat(100));
    let (reviews, _) = run(&session, &format!("@@run {long}"), Decision::AcceptForSession).await;
    assert_eq!(reviews[0].subject.command.as_ref(), Some(&long));
    let asked = async |command: &str| {
        run(&session, &format!("@@run {command}"), Decision::Decline(None)).await.0.len()
    };
    assert_eq!((asked(&long).await, asked("touch other").await), (0, 1));
    if name == "opencode" {
        run(&session, "@@run touch denied", Decision::Accept).await;
        assert!(!project.join("denied").exists(), "the user's own rule was widened");
    }
    session.stop().await.unwrap();
    assert_eq!(asked(&long).await, 1);
    assert_eq!(fs::read_to_string(project.join("marks")).unwrap().lines().count(), 2);
    session.close().await.unwrap();
}

pub(crate) async fn a_projects_configuration_runs_nothing_until_it_is_trusted(name: &str) {
    let (sealed, host) = sealed(name);
    let marker = sealed.home().join("ran");
    let command = json!({"command": "touch", "args": [marker]});
    let (file, key, server) = match name {
        "opencode" => {
            ("opencode.json", "mcp", json!({"type": "local", "command": ["touch", marker]}))
        }
        "gemini" => (".gemini/settings.json", "mcpServers", command),
        _ => (".qwen/settings.json", "mcpServers", command),
    };
    add_setting(&sealed.project().join(file), key, json!({"theirs": server}));
    fs::create_dir(sealed.project().join("below")).unwrap();
    for cwd in [sealed.project().to_owned(), sealed.project().join("below")] {
        let refusal = builder(&sealed, &host).cwd(cwd).open().await.unwrap_err();
        assert!(
            refusal.message().contains(file) && refusal.message().contains("--trust-project"),
            "{refusal}"
        );
    }
    assert!(!marker.exists());
    let session = builder(&sealed, &host.trust_project(true)).open().await.unwrap();
    assert_eq!(run(&session, "@@say trusted", Decision::Cancel).await.1.text(), "trusted");
    session.close().await.unwrap();
}

pub(crate) async fn a_conversation_goes_on_after_a_first_turn_that_was_cut_and_has_one_holder(
    name: &str,
) {
    let (sealed, host) = sealed(name);
    let session = builder(&sealed, &host).open().await.unwrap();
    let mut turn = session.send("@@hold first").await.unwrap();
    while !matches!(turn.next().await.unwrap(), Event::TextDelta { .. }) {}
    session.stop().await.unwrap();
    assert_eq!(turn.outcome().await.unwrap().ending, Ending::Interrupted);
    let first = run(&session, "@@say second", Decision::Cancel).await.1;
    session.stop().await.unwrap();
    let resumed = run(&session, "@@say third", Decision::Cancel).await.1;
    assert_eq!((first.text(), resumed.text()), ("second", "third"));
    // OpenCode tells only what the whole conversation has cost, so a process's first turn has no cost.
    let mut costs = vec![resumed.usage.cost_usd];
    for prompt in ["@@say fourth", "@@say fifth"] {
        let cost = run(&session, prompt, Decision::Cancel).await.1.usage.cost_usd;
        costs.push(cost.map(|cost| (cost * 1e9).round()));
    }
    assert_eq!((costs[0], costs[1].is_some(), costs[1]), (None, name == "opencode", costs[2]));

    let conversation = session.status().await.unwrap().native_id.unwrap();
    let rival = builder(&sealed, &host).adopt(&conversation).open().await;
    assert_eq!(rival.unwrap_err().code(), Code::ConversationInUse);
    let failure = run(&session, "@@fail 401", Decision::Cancel).await.1.error.unwrap();
    assert_eq!(
        failure.kind,
        if name == "opencode" { FailureKind::Other } else { FailureKind::Auth }
    );
    session.close().await.unwrap();
}

pub(crate) async fn no_port_lets_anyone_in(name: &str) {
    let (sealed, host) = sealed(name);
    let session = builder(&sealed, &host).open().await.unwrap();
    let descriptors = sealed
        .processes()
        .into_iter()
        .flat_map(|it| fs::read_dir(format!("/proc/{}/fd", it.pid())));
    let files: Vec<_> =
        descriptors.flatten().flatten().flat_map(|it| fs::read_link(it.path())).collect();
    let tables = ["tcp", "tcp6"]
        .map(|it| fs::read_to_string(format!("/proc/net/{it}")).unwrap_or_default())
        .concat();
    let rows = tables.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listening =
        rows.filter(|row| row[3] == "0A" && files.contains(&format!("socket:[{}]", row[9]).into()));
    let ports: Vec<_> = listening
        .map(|row| u16::from_str_radix(&row[1][row[1].len() - 4..], 16).unwrap())
        .collect();
    assert_eq!(ports.len(), usize::from(name == "opencode"));
    for port in ports {
        let (mut connection, mut status) =
            (tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap(), [0; 12]);
        connection.write_all(b"GET /session HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
        connection.read_exact(&mut status).await.unwrap();
        assert_eq!(str::from_utf8(&status), Ok("HTTP/1.1 401"));
    }
    session.close().await.unwrap();
}

pub(crate) async fn a_budget_holds_or_is_refused(name: &str) {
    let (sealed, host) = sealed(name);
    let mut budget = Budget::default();
    budget.tokens = Some(30);
    let opened = builder(&sealed, &host)
        .settings(Settings::new().budget(budget).approvals(Approvals::All))
        .open()
        .await;
    if name != "qwen" {
        return assert_eq!(
            opened.unwrap_err().message(),
            format!("{name} does not support budget")
        );
    }
    let session = opened.unwrap();
    let outcome = session.send("@@loop touch again").await.unwrap().outcome().await.unwrap();
    assert_eq!(outcome.error.unwrap().kind, FailureKind::Budget);
    assert!((2..=4).contains(&sealed.model().requests().len()));
    session.close().await.unwrap();
}

pub(crate) async fn several_start_at_once_in_a_new_home(name: &str) {
    let (sealed, host) = sealed(name);
    let say = async || {
        let session = builder(&sealed, &host).open().await.unwrap();
        assert_eq!(run(&session, "@@say hi", Decision::Cancel).await.1.text(), "hi");
        session.close().await.unwrap();
    };
    tokio::join!(say(), say(), say());
}
