//! A node among several tasks.

use std::num::NonZeroUsize;

use collab_core::{
    Code,
    store::{Store, StreamName},
};
use collab_plan::{Node, NodeEvent, SubtaskState, TaskState};
use collab_testkit::{Call, eventually};
use proc_group::MachineId;

use crate::rig::Rig;

#[tokio::test]
async fn the_oldest_offer_is_taken_first_whatever_its_task_is_called() {
    let (rig, mut runs) = (Rig::new().await, Vec::new());
    let prompts = ["@@say z", "@@say a", "@@say m"];
    for prompt in prompts {
        let plan = rig.plan(&prompt[6..], "", &[("only", prompt, "on = []")]).await;
        runs.push(rig.spawn(&plan).await);
        rig.until(&plan, |rows| rows[0].state == SubtaskState::Assigned).await;
    }
    let node = Node::new(rig.plans.clone(), NonZeroUsize::MIN);
    let _serving = tokio::spawn(async move { node.serve(drop).await });
    for run in runs {
        assert_eq!(run.await.state, TaskState::Completed);
    }
    let sent = rig.host.calls().into_iter().filter_map(|call| match call {
        Call::Send(_, prompt) => Some(prompt.text().to_owned()),
        _ => None,
    });
    assert_eq!(sent.collect::<Vec<_>>(), prompts);
}

#[tokio::test]
async fn the_verdict_of_a_node_that_was_replaced_counts_for_nothing() {
    let rig = Rig::new().await;
    let check = "on = []\ncheck = 'touch begun; until [ -e go ]; do sleep 0.05; done'";
    let plan = rig.plan("t", "", &[("a", "@@say hi", check)]).await;
    let (node, (tell, mut told)) =
        (Node::new(rig.plans.clone(), NonZeroUsize::MIN), tokio::sync::mpsc::channel(64));
    let _serving =
        tokio::spawn(async move { node.serve(|event| tell.try_send(event).unwrap()).await });
    let _run = rig.spawn(&plan).await;
    eventually("the check runs", || rig.folder.path().join("begun").exists()).await;

    let lease = StreamName::new("node", MachineId::current());
    let fence = rig.store.holding(&lease).await.unwrap().unwrap().fence();
    rig.store
        .acquire(&lease, "a successor", collab_testkit::HANG_GUARD, Some(fence))
        .await
        .unwrap();
    std::fs::write(rig.folder.path().join("go"), "").unwrap();
    while !matches!(told.recv().await.unwrap(), NodeEvent::Away { error, .. } if error.code() == Code::LeaseLost)
    {
    }
    assert!(rig.plans.status(plan.id()).await.unwrap().subtasks[0].checking);
}

#[tokio::test]
async fn a_node_works_through_many_more_offers_than_it_has_slots() {
    let (rig, ids) = (Rig::new().await, Vec::from_iter((0..30).map(|n| format!("s{n}"))));
    let subtasks = Vec::from_iter(ids.iter().map(|id| (id.as_str(), "@@say hi", "on = []")));
    let node = Node::new(rig.plans.clone(), NonZeroUsize::new(4).unwrap());
    let _serving = tokio::spawn(async move { node.serve(drop).await });
    let status = rig.run(&rig.plan("t", "parallel = 4", &subtasks).await).await;
    assert_eq!(status.state, TaskState::Completed);
}
