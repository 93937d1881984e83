//! The fake host as a session meets it.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::sync::Arc;

use async_trait::async_trait;
use collab_core::{Error, TurnId};
use harness_session::host::{
    Connection, Conversation, Feature, Host, Launch, Model, Opened, Profile, Recorded, Started,
    TreeRecord,
};
use harness_session::{Decision, HostSettings, Prompt};
use proc_group::{Grace, StopReport};
use tokio::sync::mpsc;

use super::process::Process;
use super::world::{Saved, World};
use super::{Call, FakeHost, NAME, Permits, WeakStop};

const QUEUED_EVENTS: usize = 256;

#[async_trait]
impl Host for FakeHost {
    fn name(&self) -> &str {
        NAME
    }

    fn profile(&self) -> Result<Profile, Error> {
        let mut profile = Profile::default();
        (profile.host, profile.binary) = (NAME.to_owned(), NAME.into());
        profile.home.clone_from(&self.home);
        profile.variables = self.variables.keys().cloned().collect();
        Ok(profile)
    }

    fn variables(&self) -> Vec<(OsString, OsString)> {
        self.variables.iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    fn supports(&self, feature: Feature) -> bool {
        !self.lacks.contains(&feature)
    }

    fn check(&self, settings: &HostSettings) -> Result<(), Error> {
        Permits::of(settings).map(drop)
    }

    async fn start(&self, launch: Launch) -> Result<Started, Error> {
        let call = Call::Start(Box::new(launch.clone()));
        self.world
            .serve(call, None, || {
                let (sender, events) = mpsc::channel(QUEUED_EVENTS);
                let process =
                    Arc::new(Process::new(launch, self.supports(Feature::Persistence), sender));
                let mut state = self.world.state();
                let id = state.next_serial();
                state.processes.insert(id, Arc::clone(&process));
                Ok(Started::new(
                    Arc::new(Link { world: Arc::clone(&self.world), process, id }),
                    events,
                ))
            })
            .await
    }

    async fn stop_abandoned(&self, tree: &TreeRecord) -> Result<StopReport, Error> {
        stop(&self.world, tree.as_value().as_u64().unwrap_or_default()).await
    }

    async fn inspect(&self, native_id: &str) -> Result<Conversation, Error> {
        self.require(Feature::Inspect)?;
        self.world.state().saved(native_id).map(|saved| describe(native_id, saved))
    }

    async fn conversations(&self, limit: usize) -> Result<Vec<Conversation>, Error> {
        self.require(Feature::Inspect)?;
        let state = self.world.state();
        let mut all: Vec<_> = state.conversations.iter().collect();
        all.sort_by_key(|(_, saved)| Reverse(saved.written));
        Ok(all.into_iter().take(limit).map(|(id, saved)| describe(id, saved)).collect())
    }

    async fn set_archived(&self, native_id: &str, archived: bool) -> Result<(), Error> {
        self.require(Feature::Archive)?;
        let mut state = self.world.state();
        state.saved(native_id)?;
        state
            .conversations
            .entry(native_id.to_owned())
            .and_modify(|saved| saved.archived = archived);
        Ok(())
    }

    async fn models(&self) -> Result<Vec<Model>, Error> {
        self.require(Feature::ListModels)?;
        let model = |id: &str| {
            let mut model = Model::default();
            (model.id, model.name, model.is_default) = (id.to_owned(), id.to_owned(), id == NAME);
            model.efforts = ["low", "high"].map(String::from).into();
            model
        };
        Ok(vec![model(NAME), model("fake-mini")])
    }
}

impl FakeHost {
    fn require(&self, feature: Feature) -> Result<(), Error> {
        if self.supports(feature) { Ok(()) } else { Err(feature.refusal(NAME)) }
    }
}

fn describe(native_id: &str, saved: &Saved) -> Conversation {
    let mut conversation = Conversation::default();
    (conversation.native_id, conversation.cwd) = (native_id.to_owned(), Some(saved.cwd.clone()));
    conversation.archived = saved.archived;
    conversation
}

async fn stop(world: &World, id: u64) -> Result<StopReport, Error> {
    let work = || {
        world.end_process(id);
        Ok(world.state().stop_report())
    };
    world.serve(Call::Stop, None, work).await
}

struct Link {
    world: Arc<World>,
    process: Arc<Process>,
    id: u64,
}

#[async_trait]
impl Connection for Link {
    fn tree(&self) -> TreeRecord {
        TreeRecord::custom(self.id.into())
    }

    async fn open(&self) -> Result<Opened, Error> {
        self.world.serve(Call::Open, None, || self.process.open(&self.world)).await
    }

    async fn send(&self, turn: TurnId, prompt: &Prompt) -> Result<(), Error> {
        let work = || self.process.begin(&self.world, turn, prompt, false);
        self.world.serve(Call::Send(turn, prompt.clone()), Some(()), work).await
    }

    async fn steer(&self, _turn: TurnId, steer: TurnId, prompt: &Prompt) -> Result<(), Error> {
        let work = || self.process.steer(&self.world, steer, prompt);
        self.world.serve(Call::Steer(steer, prompt.clone()), Some(()), work).await
    }

    async fn interrupt(&self, turn: TurnId) -> Result<(), Error> {
        let work = || self.process.events().map(|_| self.process.interrupt(turn));
        self.world.serve(Call::Interrupt(turn), Some(()), work).await
    }

    async fn answer(&self, request: &str, decision: &Decision) -> Result<(), Error> {
        let call = Call::Answer(request.to_owned(), decision.clone());
        self.world.serve(call, Some(()), || self.process.answer(request, decision)).await
    }

    async fn history(&self, ids: &[TurnId]) -> Result<Vec<Recorded>, Error> {
        let work = || Ok(self.process.history(&self.world, ids));
        self.world.serve(Call::History(ids.to_vec()), None, work).await
    }

    async fn stop(&self, _grace: Grace) -> StopReport {
        stop(&self.world, self.id).await.unwrap_or_else(|_| WeakStop::Unseen.report())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.world.end_process(self.id);
    }
}
