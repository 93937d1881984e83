//! The tools of a lead, a member or a judge, and a person's part in a team.

mod overview;
mod person;
mod wait;

use std::{path::Path, sync::Arc, time::Duration};

use collab_core::{
    Code, Error, MessageId, SessionId,
    task::{Party, SubtaskId, TaskId, real_path},
};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::{sync::Mutex, time::timeout};

use crate::{
    Plan, PlanRunner, Ruling,
    definition::Job,
    journal::Journal,
    machine::{Assignment, Call, Caller, Input, Kind, Letter, State},
    status, words,
};

/// How long a letter's sender waits for the host of its reader to start.
const START_PATIENCE: Duration = Duration::from_secs(20);

/// A tool as a model is to see it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tool {
    /// Its name.
    pub name: &'static str,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub schema: Map<String, Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Seat {
    Judge,
    Member,
    Lead,
    /// A lead that has its person at hand, and so no `ask`.
    Outside,
}

pub(crate) fn tools(seat: Seat, hosts: &[&str]) -> Vec<Tool> {
    fn tool<Arguments: JsonSchema>(name: &'static str) -> Tool {
        let settings = SchemaSettings::draft07().with(|it| it.meta_schema = None);
        let mut schema = settings.into_generator().into_root_schema_for::<Arguments>();
        let mut schema = std::mem::take(schema.ensure_object());
        schema.remove("title");
        schema.entry("properties").or_insert(json!({}));
        let description = schema.remove("description").unwrap_or_default();
        Tool { name, description: description.as_str().unwrap_or_default().to_owned(), schema }
    }
    if seat == Seat::Judge {
        return vec![tool::<words::Verdict>("verdict")];
    }
    let mut all = vec![tool::<words::Status>("status"), tool::<words::Message>("message")];
    all.extend((seat != Seat::Outside).then(|| tool::<words::Ask>("ask")));
    if seat != Seat::Member {
        let mut delegate = tool::<words::Delegate>("delegate");
        let host = &mut delegate.schema["properties"]["host"];
        (host["type"], host["enum"]) = (json!("string"), json!(hosts));
        all.extend([delegate, tool::<words::Wait>("wait"), tool::<words::Answer>("answer")]);
        all.push(tool::<words::Cancel>("cancel"));
    }
    all
}

/// What a session's settings say of its tools. No id has a slash.
pub(crate) fn grant(task: &TaskId, subtask: &SubtaskId) -> String {
    format!("{task}/{subtask}")
}

fn granted(grant: &str) -> Result<(TaskId, SubtaskId), Error> {
    let (task, subtask) = grant.split_once('/').unwrap_or_default();
    Ok((task.parse()?, subtask.parse()?))
}

/// One agent's tools over its task. It needs no coordinator, since each call is a transaction.
#[derive(Debug)]
pub struct Teammate {
    plans: PlanRunner,
    journal: Mutex<Journal>,
    caller: Caller,
    tools: Vec<Tool>,
    /// The hosts that are known to be signed in.
    ready: Mutex<Vec<String>>,
}

impl PlanRunner {
    /// The tools of a plan's session. `grant` is what its worker's [`Tools`](harness_session::Tools) got.
    pub async fn teammate(&self, session: SessionId, grant: &str) -> Result<Teammate, Error> {
        let (task, id) = granted(grant)?;
        let (mut journal, place) = self.find(&task, &id).await?;
        journal.party = Party::operator(format!("the tools of {id}"));
        let (subtask, caller) = (&journal.state.subtasks[place], Caller::Agent(place, session));
        let tools = match caller.delegation(&journal.state) {
            Some(delegation) => tools(Seat::Lead, &delegation.hosts()),
            None if subtask.step.is_judge() => tools(Seat::Judge, &[]),
            None => tools(Seat::Member, &[]),
        };
        Ok(Teammate::new(self, journal, caller, tools))
    }

    /// [Submits](Self::submit) a plan from [`load_for_lead`](Self::load_for_lead), and gives a lead's
    /// tools over it to an agent that is no part of it. `client` is that agent's name for itself.
    pub async fn outside_lead(&self, plan: &Plan, client: &str) -> Result<Teammate, Error> {
        let (delegation, tools) = (plan.delegation(client)?, plan.lead_tools(client)?);
        let mut journal = self.open_or_create(plan).await?;
        self.require_outsider(&journal.state).await?;
        journal.party = Party::operator("the tools of an outside lead");
        let caller = Caller::Outside(Arc::new(delegation));
        Ok(Teammate::new(self, journal, caller, tools))
    }
}

impl Plan {
    /// The tools that [`PlanRunner::outside_lead`] would give. Nothing is stored for this.
    pub fn lead_tools(&self, client: &str) -> Result<Vec<Tool>, Error> {
        Ok(tools(Seat::Outside, &self.delegation(client)?.hosts()))
    }

    /// What to tell an outside lead about those tools.
    pub fn lead_instructions(&self) -> String {
        words::outside_lead(self.id())
    }
}

fn read<T: DeserializeOwned>(arguments: Value) -> Result<T, Error> {
    serde_json::from_value(arguments)
        .map_err(|error| bad_call(format!("in the arguments: {error}")))
}

fn bad_call(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidArgument, message)
}

impl Teammate {
    fn new(plans: &PlanRunner, journal: Journal, caller: Caller, tools: Vec<Tool>) -> Self {
        Self {
            plans: plans.clone(),
            journal: journal.into(),
            caller,
            tools,
            ready: Mutex::default(),
        }
    }

    /// The tools of its role.
    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// Whether the task has work that is waiting for a coordinator.
    pub async fn lacks_coordinator(&self) -> Result<bool, Error> {
        let mut journal = self.journal.lock().await;
        journal.catch_up(|_| ()).await?;
        Ok(!status::has_ended(&journal.state)
            && self.plans.coordinator(&journal.state.task).await?.is_none())
    }

    /// Calls a tool, and gives the reply for the model. After an error, nothing has changed.
    ///
    /// Do not drop the future. To end a `wait` early, have `cancelled` return.
    pub async fn call(
        &self,
        tool: &str,
        arguments: Value,
        cancelled: impl Future<Output = ()>,
    ) -> Result<String, Error> {
        let id = MessageId::random();
        let (call, reply) = match self.tools.iter().map(|it| it.name).find(|name| *name == tool) {
            Some("status") => {
                return read::<words::Status>(arguments).map(|_| self.overview())?.await;
            }
            Some("wait") => return self.wait(read::<words::Wait>(arguments)?.ids, cancelled).await,
            Some("ask") => (Call::Ask(id, read::<words::Ask>(arguments)?.question), words::ASKED),
            Some("message") => {
                let words::Message { to, text } = read(arguments)?;
                (Call::Message { id, to, text }, words::SENT)
            }
            Some("answer") => {
                let words::Answer { id: to, text } = read(arguments)?;
                (Call::Answer { id, to, text }, words::SENT)
            }
            Some("delegate") => {
                (Call::Delegate(self.assignment(read(arguments)?).await?), words::DELEGATED)
            }
            Some("cancel") => {
                (Call::Cancel(read::<words::Cancel>(arguments)?.id), words::CANCELLED)
            }
            Some("verdict") => {
                let words::Verdict { accept, reason, candidate } = read(arguments)?;
                (Call::Verdict(Ruling { accept, reason, candidate }), words::RULED)
            }
            _ => {
                let names: Vec<_> = self.tools.iter().map(|tool| tool.name).collect();
                return Err(bad_call(format!("your tools are: {}", names.join(", "))));
            }
        };
        let mut journal = self.journal.lock().await;
        journal.submit(Input::Call(self.caller.clone(), call)).await?;
        self.plans.steer(&mut journal, id).await;
        Ok(reply.to_owned())
    }

    /// Resolves the paths of a `delegate`, and refuses a host that could not work.
    async fn assignment(&self, given: words::Delegate) -> Result<Assignment, Error> {
        let words::Delegate { id, prompt, host, after, writes: named } = given;
        let delegation = self.caller.delegation(&self.journal.lock().await.state).cloned();
        let delegation = delegation.ok_or_else(|| bad_call("you are no lead"))?;
        let job = delegation.job(host.as_deref()).map_err(bad_call)?;
        // An outside lead's host may have stripped our environment.
        if matches!(self.caller, Caller::Outside(_)) && job.terms.on.is_none() {
            self.require_sign_in(job).await?;
            if let Some(judge) = &delegation.judge {
                self.require_sign_in(&judge.job).await?;
            }
        }
        let (terms, mut within, mut writes) = (&job.terms, Vec::new(), Vec::new());
        let own = match terms.explicit_writes() {
            [] if !terms.only_reads() => std::slice::from_ref(&terms.cwd),
            own => own,
        };
        for path in own {
            within.push(real_path(path).await?);
        }
        for path in named {
            let climbs = Path::new(&path).components().any(|part| part.as_os_str() == "..");
            if climbs || path.starts_with(['/', '~']) || path.contains(['*', '\\', '\0']) {
                return Err(bad_call(format!(
                    "write {path:?} as a file or folder below your own, such as src/api, with no pattern"
                )));
            }
            writes.push(real_path(&terms.cwd.join(path)).await?);
        }
        Ok(Assignment { id, prompt, host, after, writes, within })
    }

    async fn require_sign_in(&self, job: &Job) -> Result<(), Error> {
        let mut ready = self.ready.lock().await;
        if ready.contains(&job.terms.host) {
            return Ok(());
        }
        let found = self.plans.hosts.host(&job.terms.host, &job.options)?.diagnose().await;
        if found.version.is_none() && found.hint.is_some() || found.signed_in == Some(false) {
            let (host, hint) = (&job.terms.host, found.hint.unwrap_or_default());
            return Err(Error::new(
                Code::HostMissing,
                format!(
                    "{host} could not work from here: {hint}. Tell your user; if it signs in by a variable, \
                     the entry of this MCP server must pass that on"
                ),
            ));
        }
        ready.push(job.terms.host.clone());
        Ok(())
    }
}

impl PlanRunner {
    /// Passes a new letter to its reader's turn, if one runs. If that fails, its next prompt has it.
    async fn steer(&self, journal: &mut Journal, id: MessageId) {
        let steered = async {
            journal.catch_up(|_| ()).await?;
            let Some((_, session)) = to_steer(&journal.state, id) else { return Ok(()) };
            let session = self.attach(session).await?;
            let Ok(turn) = timeout(START_PATIENCE, session.current_turn()).await else {
                return Ok(());
            };
            // If that is the turn of a later attempt, its prompt had the letter.
            journal.catch_up(|_| ()).await?;
            let Some((letter, _)) = to_steer(&journal.state, id) else { return Ok(()) };
            session
                .steer_as(turn?.id(), id.to_string().parse()?, words::letter(letter))
                .await
                .map(drop)
        };
        if let Err::<_, Error>(error) = steered.await {
            tracing::info!(%error, "a letter waits for its reader's next prompt");
        }
    }
}

/// The letter and its reader's session, if that has a turn which has not been told it.
fn to_steer(state: &State, id: MessageId) -> Option<(&Letter, SessionId)> {
    let letter = state.mail.letter(id).filter(|it| it.kind != Kind::Question)?;
    state.mail.unheard_by(&letter.to).find(|it| it.id == id)?;
    let attempt =
        state.subtasks[state.place_of(&letter.to)?].open().filter(|it| it.is_in_turn())?;
    Some((letter, attempt.session()?))
}
