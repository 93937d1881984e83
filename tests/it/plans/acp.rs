//! ACP agents in plans and on the command line, under default permissions.

use serde_json::json;

use super::{
    asking, row,
    teams::{steps, tool},
};
use crate::collab::{Collab, text};

async fn it_writes_judges_and_leads_beside_claude_and_codex(agent: &str) {
    let collab = Collab::for_teams().with_acp_agent(agent);
    let judge = |host: &str| {
        let verdict = tool("verdict", json!({"accept": true, "reason": format!("{host} agrees")}));
        format!("judge = {{ host = '{host}', prompt = {} }}", json!(verdict))
    };
    // Qwen Code takes only absolute paths, and a worktree's is not known here.
    let (writes, may) = match agent {
        "qwen" => ("@@run touch written", "approve = 'all'"),
        _ => ("@@patch written text", ""),
    };
    let delegate = |host| {
        tool(
            "delegate",
            json!({"id": host, "host": host, "prompt": format!("@@patch {host} text")}),
        )
    };
    let subtasks = [
        "[land]\ncheck = 'sh test.sh'\n[team]\nhosts = ['claude', 'codex']\n".to_owned(),
        asking("writer", agent, writes, &format!("{}\n{may}", judge("claude"))),
        asking("judged", "codex", "@@patch judged text", &judge(agent)),
        asking("lead", agent, &steps(&["claude", "codex"].map(delegate)), "team = 'lead'"),
    ];
    collab.plan("mixed", &subtasks);
    let finished = collab.run_plan("mixed").await;
    assert_eq!(row(finished.exits(0), "judged")["verdict"]["reason"], format!("{agent} agrees"));
    assert_eq!(collab.landed("mixed"), ["claude", "codex", "judged", "writer"]);
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn gemini() {
    it_writes_judges_and_leads_beside_claude_and_codex("gemini").await;
}

#[tokio::test]
#[ignore = "`cargo xtask hosts` runs it"]
async fn opencode() {
    it_writes_judges_and_leads_beside_claude_and_codex("opencode").await;
}

#[tokio::test]
#[ignore = "`cargo xtask hosts` runs it"]
async fn qwen() {
    it_writes_judges_and_leads_beside_claude_and_codex("qwen").await;
}

#[tokio::test]
async fn an_agent_that_only_the_configuration_names_works() {
    let collab =
        Collab::for_teams().with_acp_agent("gemini").with("GEMINI_CLI_TRUST_WORKSPACE", "true");
    let config = collab.sealed.home().join(".config/collab/config.toml");
    for (table, words) in [
        ("[host.mine]\ncommand = 'gemini --acp'", "line 2"),
        ("[host.mine]\ncommand = []", "needs a command"),
        ("[host.Codex]\ncommand = ['x']", "built in"),
        ("[host.mine]\ncomand = ['x']", "command"),
    ] {
        collab.write(&config, table);
        let refusal = collab.run("mine", &["hi"]).await.refused(2, "invalid_argument");
        assert!(refusal.contains(words), "{refusal}");
    }
    collab.write(
        &config,
        "\u{feff}[defaults]\r\nhost = 'MINE'\r\n[host.Mine]\r\ncommand = ['gemini', '--acp']\r\n",
    );
    let doctor = collab.json(&["doctor", "--host", "mine"]).await;
    assert!(text(&doctor.of_type("host")[0]["hint"]).contains("cannot know"), "{doctor:?}");

    collab.plan(
        "t",
        &[
            "[land]\ncheck = 'true'\n".into(),
            asking("a", "mine", "@@patch a text", "mode = 'default'"),
        ],
    );
    collab.ok(&["task", "run", "t.toml", "--detach"]).await;
    collab.ok(&["task", "wait", "t"]).await;
    assert_eq!(collab.landed("t"), ["a"]);
    collab.plan("capped", &["[budget]\ntokens = 9\n".into(), asking("a", "mine", "hi", "")]);
    assert_eq!(
        collab.run_plan("capped").await.refused(2, "unsupported"),
        "mine does not support budget"
    );

    // A session keeps its command, so it goes on without the table.
    let session =
        text(&collab.ok(&["run", "--accept-edits", "@@patch first text"]).await["session"]);
    collab.write(&config, "");
    collab.ok(&["send", &session, "--mode", "default", "@@patch second text"]).await;
    assert_eq!([collab.read("first"), collab.read("second")], ["text\n"; 2]);
    collab.no_process_is_left().await;
}
