//! The host, the admission hook and the launcher, as a simulated process sees them.

use std::{ffi::OsString, sync::Arc};

use async_trait::async_trait;
use collab_core::{Code, Error, SessionId, TurnId};
use harness_session::{
    Action, Admission, Decision, HostSettings, Launcher, Permissions, Prompt, Worker,
    host::{
        Connection, Feature, Host, HostEvent, IntoHost, Launch, Opened, Profile, Recorded, Start,
        Started, TreeRecord,
    },
};
use proc_group::{Grace, StopReport};
use serde_json::json;
use tokio::sync::mpsc;

use crate::{
    agent::{Tree, summary},
    schedule::{Fault, Point},
    world::{Dead, LEASE_TIME, Process},
};

struct Link {
    process: Process,
    tree: usize,
    start: Start,
}

impl From<Dead> for Error {
    fn from(_: Dead) -> Self {
        exited()
    }
}

fn exited() -> Error {
    Error::new(Code::HostExited, "the simulated host is gone")
}

fn silent() -> Error {
    Error::new(Code::HostTimeout, "the simulated host did not answer")
}

impl Process {
    async fn pass(&self, point: Point) -> Result<(), Error> {
        self.gate(point).await?.map_or(Ok(()), |_| Err(silent()))
    }

    async fn stop_tree(&self, tree: usize, grace: Grace) -> StopReport {
        let Ok(fault) = self.gate(Point::Stop).await else { return StopReport::nothing_running() };
        let mut world = self.world();
        if grace != Grace::none() {
            world.save(tree, usize::MAX);
        }
        // An unproven stop may have worked, or the agent may work on.
        if fault.is_none() || world.one_in(2) {
            world.kill_tree(tree);
        }
        if fault.is_none() {
            return StopReport::nothing_running();
        }
        let mut report = json!(StopReport::nothing_running());
        report["stopped"] = json!(false);
        if world.one_in(2) {
            report["survivors"] = json!([{ "pid": 7, "name": "sleep" }]);
        }
        serde_json::from_value(report).expect("it has the form of a report")
    }
}

#[async_trait]
impl Host for Process {
    fn name(&self) -> &str {
        "simulated"
    }

    fn profile(&self) -> Result<Profile, Error> {
        let mut profile = Profile::default();
        profile.host = self.name().to_owned();
        Ok(profile)
    }

    fn supports(&self, feature: Feature) -> bool {
        matches!(
            feature,
            Feature::Budget
                | Feature::FailureKinds
                | Feature::Persistence
                | Feature::Steer
                | Feature::Model
                | Feature::Declines
        )
    }

    fn check(&self, _: &HostSettings) -> Result<(), Error> {
        Ok(())
    }

    async fn start(&self, launch: Launch) -> Result<Started, Error> {
        self.pass(Point::Start).await?;
        let (output, events) = mpsc::channel(1024);
        let trees = &mut self.world().agent.trees;
        trees.push(Tree::new(self.pid, output));
        let link = Link { process: self.clone(), tree: trees.len() - 1, start: launch.start };
        Ok(Started::new(Arc::new(link), events))
    }

    async fn stop_abandoned(&self, tree: &TreeRecord) -> Result<StopReport, Error> {
        let tree = serde_json::from_value(tree.as_value().clone()).expect("a tree's number");
        Ok(self.stop_tree(tree, Grace::none()).await)
    }
}

impl Link {
    /// Writes to the host's input, or fails in the way that a fault says.
    fn write<T>(
        &self,
        fault: Option<Fault>,
        effect: impl FnOnce(&mut Tree) -> T,
    ) -> Result<T, Error> {
        let tree = &mut self.process.world().agent.trees[self.tree];
        match fault {
            _ if !tree.is_alive() => Err(exited()),
            None => Ok(effect(tree)),
            Some(Fault::Refuse) => Err(Error::new(Code::HostRefused, "the simulated host refused")),
            Some(Fault::UnknownLanded) => {
                effect(tree);
                Err(silent())
            }
            Some(_) => Err(silent()),
        }
    }
}

#[async_trait]
impl Connection for Link {
    fn tree(&self) -> TreeRecord {
        TreeRecord::custom(json!(self.tree))
    }

    async fn open(&self) -> Result<Opened, Error> {
        self.write(self.process.gate(Point::Open).await?, |_| ())?;
        let mut world = self.process.world();
        world.check_open(&self.tree(), &self.start);
        let conversations = &mut world.agent.conversations;
        let conversation = match &self.start {
            Start::Resume(id) => (id.parse().ok())
                .filter(|id: &usize| !conversations[*id].is_empty())
                .ok_or_else(|| Error::new(Code::UnknownConversation, "it was never saved"))?,
            _ => {
                conversations.push(Vec::new());
                conversations.len() - 1
            }
        };
        let chatter = std::mem::take(&mut world.setup.chatter);
        let tree = &mut world.agent.trees[self.tree];
        tree.conversation = Some(conversation);
        for output in tree.output.iter().cycle().take(chatter) {
            let _ = output.try_send(HostEvent::Diagnostic(String::new()));
        }
        Ok(Opened::new(conversation.to_string(), "1", Permissions::default()))
    }

    async fn send(&self, turn: TurnId, prompt: &Prompt) -> Result<(), Error> {
        self.process.world().check_prompt(self.process.pid, turn, prompt);
        self.write(self.process.gate(Point::Send).await?, |tree| tree.prompts.push_back(turn))?;
        self.process.pass(Point::Sent).await
    }

    async fn steer(&self, _: TurnId, steer: TurnId, prompt: &Prompt) -> Result<(), Error> {
        self.process.world().check_prompt(self.process.pid, steer, prompt);
        self.write(self.process.gate(Point::Steer).await?, |tree| tree.steers.push_back(steer))
    }

    async fn interrupt(&self, turn: TurnId) -> Result<(), Error> {
        self.write(self.process.gate(Point::Interrupt).await?, |tree| tree.interrupt(turn))
    }

    async fn answer(&self, request: &str, decision: &Decision) -> Result<(), Error> {
        let summary = summary(self.tree, request);
        self.process.world().check_decision(self.process.pid, &summary, decision);
        let fault = self.process.gate(Point::Answer).await?;
        if !self.write(fault, |tree| tree.take_decision(request, decision))? {
            return Err(Error::new(Code::StaleReview, "the simulated host no longer waits"));
        }
        self.process.world().ledger.delivered.push(summary);
        self.process.pass(Point::Answered).await
    }

    async fn history(&self, ids: &[TurnId]) -> Result<Vec<Recorded>, Error> {
        self.write(self.process.gate(Point::History).await?, |_| ())?;
        let agent = &self.process.world().agent;
        Ok(ids.iter().map(|id| agent.saved(*id)).collect())
    }

    async fn stop(&self, grace: Grace) -> StopReport {
        self.process.stop_tree(self.tree, grace).await
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.process.world().agent.trees[self.tree].output = None;
    }
}

#[async_trait]
impl Admission for Process {
    async fn admit(&self, _: SessionId, _: Action<'_>) -> Result<(), String> {
        self.pass(Point::Admit).await.map_err(|_| "the simulated hook refused".to_owned())
    }
}

#[async_trait]
impl Launcher for Process {
    async fn run(&self, session: SessionId, _: &[(OsString, OsString)]) -> Result<(), Error> {
        let failed = || Error::new(Code::WorkerFailed, "the simulated worker failed");
        self.pass(Point::Launch).await.map_err(|_| failed())?;
        let process = self.fork();
        let host = process.clone().into_host();
        let mut worker =
            Worker::new(process.clone(), move |_| Ok(Arc::clone(&host))).lease_time(LEASE_TIME);
        if self.world().setup.checkpoints_each_step {
            worker = worker.checkpoint_each_commit();
        }
        if self.world().setup.has_admission_hook {
            worker = worker.admission(process.clone());
        }
        let served = process.clone().spawn(async move {
            let served = worker.serve(session).await;
            process.finish("the worker", &served).await;
            served
        });
        served.await.ok().flatten().and_then(Result::ok).ok_or_else(failed)
    }
}
