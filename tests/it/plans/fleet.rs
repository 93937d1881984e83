//! Landing from nodes that share only PostgreSQL and a git remote. Each machine has its own folders.

use std::{fs, net::SocketAddr, os::fd::OwnedFd, path::PathBuf, process::Stdio, time::Duration};

use collab_testkit::{PostgresCluster, Proxy, eventually};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};

use super::{
    asking, row, standing, subtask,
    teams::{steps, tool},
};
use crate::{
    collab::{Collab, text},
    machines::{machine, node},
};

const LAND: &str = "[land]\ninto = 'main'\nremote = 'origin'\ncheck = 'sh test.sh'\n";

/// A `git daemon` that serves a copy of the lead's repository as its `origin`.
struct Remote {
    address: SocketAddr,
    folder: PathBuf,
    _daemon: JoinSet<()>,
}

impl Remote {
    async fn of(lead: &Collab) -> Self {
        lead.repository(&[("test.sh", "test ! -e broken")]);
        let folder = lead.sealed.home().join("origin.git");
        let bare = folder.to_str().unwrap();
        lead.git(&["clone", "--quiet", "--bare", "-c", "core.logAllRefUpdates=true", ".", bare]);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        lead.git(&["remote", "add", "origin", &format!("git://{address}/origin.git")]);

        let mut git = tokio::process::Command::from(lead.sealed.command("git"));
        git.args([
            "daemon",
            "--inetd",
            "--export-all",
            "--enable=receive-pack",
            "--log-destination=none",
        ]);
        git.arg(format!("--base-path={}", lead.sealed.home().display())).stderr(Stdio::null());
        let mut daemon = JoinSet::new();
        daemon.spawn(async move {
            loop {
                let socket = listener.accept().await.unwrap().0.into_std().unwrap();
                socket.set_nonblocking(false).unwrap();
                let socket = OwnedFd::from(socket);
                git.stdin(socket.try_clone().unwrap()).stdout(socket).spawn().unwrap();
                git.stdin(Stdio::null()).stdout(Stdio::null());
            }
        });
        Self { address, folder, _daemon: daemon }
    }

    fn git(&self, lead: &Collab, arguments: &[&str]) -> String {
        lead.git(&[&["--git-dir", self.folder.to_str().unwrap()], arguments].concat())
    }

    fn landed(&self, lead: &Collab) -> Vec<String> {
        let log = self.git(
            lead,
            &["log", "--format=%(trailers:key=Collab-Subtask,valueonly,separator=)", "main"],
        );
        let mut ids: Vec<_> = log.lines().map(str::to_owned).collect();
        ids.sort();
        ids
    }
}

#[tokio::test]
async fn three_nodes_land_each_subtask_once_through_a_restart_a_kill_and_a_partition() {
    const SUBTASKS: usize = 15;
    let Some(cluster) = PostgresCluster::start().await else { return };
    let store = cluster.database().await;
    let lead = machine("lead", &store).with("COLLAB_LEASE", "2m");
    let remote = Remote::of(&lead).await;
    let ways = [Proxy::to(cluster.address()), Proxy::to(remote.address)];
    let machines = [("a", store.clone()), ("b", store.clone()), ("c", ways[0].reroute(&store))]
        .map(|(name, store)| machine(name, &store).with("COLLAB_LEASE", "2m"));
    let detour = format!("url.git://{}/.insteadOf", ways[1].address());
    machines[2].git(&["config", "--global", &detour, &format!("git://{}/", remote.address)]);

    let file = |n: usize| if n == 7 { "broken".to_owned() } else { format!("out-{n}") };
    let prompt = |n: usize| format!("@@run echo {n} >> {}", file(n));
    let all = (0..SUBTASKS).map(|n| {
        let keys = format!("on = []\nwrites = '{0}'\ncheck = 'test -s {0}'", file(n));
        subtask(&format!("s{n:02}"), ["claude", "codex"][n % 2], &prompt(n), &keys)
    });
    lead.plan("t", &[format!("parallel = 3\n{LAND}")].into_iter().chain(all).collect::<Vec<_>>());
    let mut nodes = Vec::new();
    for machine in &machines {
        nodes.push(node(machine, &["--slots", "1"]).await);
    }

    let mut run = lead.start_plan("t");
    let mut settle = async |count| {
        for _ in 0..count {
            while run.until("envelope").await["envelope"]["type"] != "SETTLE" {}
        }
    };
    settle(2).await;
    cluster.restart().await;
    settle(2).await;
    nodes[1].signal_group(Signal::SIGKILL);
    settle(2).await;
    nodes[1] = node(&machines[1], &["--slots", "1"]).await;
    settle(2).await;
    ways.iter().for_each(Proxy::cut);
    // An outage is a length of time, and no event ends it.
    tokio::time::sleep(Duration::from_secs(3)).await;
    ways.iter().for_each(Proxy::resume);

    let finished = run.finish().await;
    let status = finished.exits(1);
    assert_eq!(row(status, "s07")["reason"]["code"], "land_check_failed");
    assert!(text(&lead.ok(&["task", "diff", "t", "s07"]).await["patch"]).contains("+7"));
    let good = (0..SUBTASKS).filter(|&n| n != 7);
    assert_eq!(remote.landed(&lead), good.clone().map(|n| format!("s{n:02}")).collect::<Vec<_>>());
    for n in good {
        assert_eq!(standing(status, &format!("s{n:02}")), ("completed", 1, false));
        assert_eq!(remote.git(&lead, &["show", &format!("main:{}", file(n))]), n.to_string());
        assert_eq!(
            machines.iter().map(|it| it.prompts(&prompt(n)).len()).sum::<usize>(),
            1,
            "s{n}"
        );
    }
    for tip in remote.git(&lead, &["log", "--walk-reflogs", "--format=%H", "main"]).lines() {
        assert_eq!(remote.git(&lead, &["ls-tree", tip, "broken"]), "", "{tip} is red");
    }
    assert!(lead.sealed.model().requests().is_empty(), "the coordinator starts no agent");
    for session in lead.json(&["ls"]).await.lines {
        let cwd = PathBuf::from(text(&session["cwd"]));
        assert!(machines.iter().any(|it| cwd.starts_with(it.sealed.home())), "{session}");
    }
    assert_eq!(lead.ok(&["verify"]).await["damaged"], 0);
    for (node, machine) in nodes.into_iter().zip(&machines) {
        node.signal_group(Signal::SIGTERM);
        node.finish().await.exits(0);
        assert!(machine.json(&["gc"]).await.lines.iter().all(|line| line["removed"] == true));
        machine.no_process_is_left().await;
    }
}

#[tokio::test]
async fn work_goes_back_to_its_conversation_until_that_node_drains() {
    let Some(cluster) = PostgresCluster::shared().await else { return };
    let store = cluster.database().await;
    let [lead, a, b] =
        ["lead", "a", "b"].map(|name| machine(name, &store).with("COLLAB_LEASE", "10s"));
    let remote = Remote::of(&lead).await;
    let script = "@@patch one 1\n@@if add two @@patch two 2\n@@if add three @@patch three 3";
    lead.plan("t", &[LAND.into(), asking("w", "codex", script, "on = []\njudge = 'person'")]);
    let mut node_a = node(&a, &["--name", "a", "--label", "big"]).await;
    let run = lead.start_plan("t");
    let judged = async |attempt: u32| {
        lead.until_row("t", "w", |row| {
            row["attempt"] == attempt && row["reason"]["code"] == "verdict"
        })
        .await
    };
    let first = judged(1).await;
    let _node_b = node(&b, &["--name", "b", "--slots", "2"]).await;
    lead.ok(&["task", "reject", "t", "w", "--reason", "add two"]).await;
    assert_eq!(judged(2).await["session"], first["session"]);

    assert_eq!(lead.ok(&["node", "drain", "a"]).await["state"], "draining");
    while node_a.until("node").await["event"] != "draining" {}
    lead.json(&["node", "drain", "c"]).await.refused(2, "invalid_argument");
    let listed = lead.json(&["node", "ls"]).await.lines;
    let brief = |at: usize| {
        json!([listed[at]["name"], listed[at]["state"], listed[at]["slots"], listed[at]["labels"]])
    };
    assert_eq!(
        [brief(0), brief(1)],
        [json!(["a", "draining", 4, ["big"]]), json!(["b", "ready", 2, []])]
    );
    assert_eq!(
        (&listed[1]["hosts"], listed[1]["last_seen"].is_string()),
        (&json!(["claude", "codex"]), true)
    );

    lead.ok(&["task", "reject", "t", "w", "--reason", "add three"]).await;
    assert_ne!(judged(3).await["session"], first["session"]);
    assert!(
        b.sealed.model().requests()[0].prompt().contains("another conversation, which is gone")
    );
    lead.ok(&["task", "accept", "t", "w"]).await;
    let finished = run.finish().await;
    assert_eq!(row(finished.exits(0), "w")["changed"], json!(["one", "three", "two"]));
    assert!(json!(finished.lines).to_string().contains("a new one starts from its saved work"));
    assert_eq!(remote.landed(&lead), ["w"]);
}

#[tokio::test]
async fn an_offer_comes_back_when_its_node_dies_before_any_agent() {
    let Some(cluster) = PostgresCluster::shared().await else { return };
    let store = cluster.database().await;
    let [lead, a, b] =
        ["lead", "a", "b"].map(|name| machine(name, &store).with("COLLAB_LEASE", "6s"));
    let remote = Remote::of(&lead).await;
    let setup = "setup = 'if [ -e ~/slow ]; then touch ~/begun; sleep 600; fi'\n";
    lead.plan("t", &[LAND.into(), setup.into(), asking("w", "claude", "@@patch one 1", "on = []")]);
    fs::write(a.sealed.home().join("slow"), "").unwrap();
    let doomed = node(&a, &["--name", "a"]).await;
    let run = lead.start_plan("t");
    eventually("the setup to begin", || a.sealed.home().join("begun").exists()).await;
    doomed.signal_group(Signal::SIGKILL);
    let _other = node(&b, &["--name", "b"]).await;
    assert_eq!(standing(run.finish().await.exits(0), "w"), ("completed", 1, false));
    assert_eq!(remote.landed(&lead), ["w"]);
    assert_eq!(lead.json(&["node", "ls"]).await.lines[0]["state"], "away");
}

#[tokio::test]
async fn candidates_their_judge_a_lead_and_its_delegate_run_on_different_nodes() {
    let Some(cluster) = PostgresCluster::shared().await else { return };
    let store = cluster.database().await;
    let [lead, a, b] = ["lead", "a", "b"].map(|name| machine(name, &store));
    let remote = Remote::of(&lead).await;
    let verdict = tool("verdict", json!({"accept": true, "candidate": 2, "reason": "better"}));
    let rivals = format!(
        "on = 'a'\ncandidates = [{{ host = 'claude' }}, {{ host = 'codex' }}]\n\
         judge = {{ on = 'b', host = 'codex', prompt = {} }}",
        json!(verdict)
    );
    let part = json!({"id": "part", "prompt": "@@patch src/part done", "writes": ["src"]});
    let leading = format!("{}\n@@if There is news @@say fine", steps(&[tool("delegate", part)]));
    lead.plan(
        "t",
        &[
            format!("{LAND}[defaults]\non = 'a'\n"),
            asking("best", "codex", "@@patch best 1", &rivals),
            asking("boss", "codex", &leading, "on = 'b'\nteam = 'lead'"),
        ],
    );
    let _nodes = (node(&a, &["--label", "a"]).await, node(&b, &["--label", "b"]).await);
    lead.run_plan("t").await.exits(0);
    assert_eq!(remote.landed(&lead), ["best", "part"]);
    let saw = |machine: &Collab, words| {
        machine.sealed.model().requests().iter().any(|it| it.prompt().contains(words))
    };
    assert!(saw(&b, "+++ b/best") && saw(&a, "@@patch src/part") && !saw(&b, "@@patch src/part"));
    assert!(lead.sealed.model().requests().is_empty());
}

#[tokio::test]
async fn nodes_need_a_remote_and_its_credentials_stay_out_of_the_store() {
    let collab = Collab::new();
    let remote = Remote::of(&collab).await;
    let work = asking("w", "claude", "@@say hi", "on = []");
    collab.plan("t", &["[land]\ncheck = 'true'\n".into(), work.clone()]);
    assert!(collab.run_plan("t").await.refused(2, "invalid_plan").contains("remote = \"origin\""));

    let secret = "https://me:hunter2@git.invalid/";
    collab.git(&["config", "remote.origin.url", &format!("{secret}origin.git")]);
    collab.git(&["config", &format!("url.git://{}/.insteadOf", remote.address), secret]);
    collab.plan("t", &[LAND.into(), work]);
    let _run = collab.start_plan("t");
    collab.until_note("t", "w", "no node is running").await;
    let stored = collab.stored();
    assert!(stored.contains("https://git.invalid/origin.git") && !stored.contains("hunter2"));
}
