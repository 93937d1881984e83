//! A host of one's own, with an option of its own.

use std::sync::Arc;

use collab_core::{Code, Error};
use collab_plan::{HostFactory, Hosts, Plan, TaskState, TurnOptions};
use collab_testkit::FakeHost;
use harness_session::{
    Permissions,
    host::{Host, Profile},
};
use serde::{Deserialize, Serialize};

use crate::rig::Rig;

#[derive(Debug)]
struct Factory(FakeHost);

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Own {
    tool_policy: Option<String>,
}

impl HostFactory for Factory {
    type Options = Own;

    fn name(&self) -> &str {
        "fake"
    }

    fn host(&self, _: &Profile, _: &TurnOptions, _: &Own) -> Arc<dyn Host> {
        Arc::new(self.0.clone())
    }

    fn permissions(&self, own: &Own) -> Result<Permissions, Error> {
        match own.tool_policy.as_deref() {
            None => Ok(Permissions::default()),
            Some("free") => Ok(FakeHost::unasked()),
            Some(other) => Err(Error::new(Code::InvalidArgument, format!("no policy {other}"))),
        }
    }
}

#[tokio::test]
async fn a_plan_runs_on_a_host_that_checks_its_own_options() {
    let rig = Rig::with_hosts(|host| Hosts::new().with(Factory(host))).await;
    // Without the option, the tool would wait for a review.
    let plan = rig
        .plan(
            "t",
            "",
            &[("a", "@@run work", "Tool_Policy = 'free'"), ("b", "@@say hi", "after = 'a'")],
        )
        .await;
    let status = rig.run(&plan).await;
    assert_eq!(
        (status.state, status.subtasks[1].text.as_deref()),
        (TaskState::Completed, Some("hi"))
    );

    let mistakes = [
        ("tool-policy = 'odd'", "line 6: no policy odd"),
        ("tool-policy = 3", "line 6: tool-policy: invalid type"),
        ("tool-polcy = 'free'", "line 6: unknown key \"tool-polcy\"; did you mean tool-policy?"),
        ("background = true", "line 6: fake has no background sessions"),
    ];
    for (key, expected) in mistakes {
        let text = format!("id = 't'\n[[subtask]]\nid = 'a'\nhost = 'fake'\nprompt = 'hi'\n{key}");
        let error = Plan::parse(&text, rig.folder.path(), &rig.hosts).await.unwrap_err();
        assert!(error.message().starts_with(expected), "{error}");
    }
}
