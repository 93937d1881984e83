//! The `collab` command. It is no part of the library's API.

mod answer;
mod args;
mod ask;
mod console;
mod control;
mod ctrl_c;
mod describe;
mod doctor;
mod follow;
mod host_files;
mod inbox;
mod land;
mod line;
mod logging;
mod mcp;
mod node;
mod read;
mod serve;
mod show;
mod start;
mod stdin;
mod stop_all;
mod stores;
mod task;
mod text;

use std::{process::ExitCode, sync::Arc};

use clap::{CommandFactory, Parser};
use collab_api::Api;
use collab_core::{Class, Code, Error, SessionId, store::Store};
use collab_mcp::TeamTools;
use collab_plan::{Config, Hosts};
use harness_session::{Ending, Worker};

use self::{
    args::{Cli, Command},
    console::Console,
    stores::Stores,
};

/// What every subcommand works with.
struct Context {
    console: Console,
    stores: Stores,
    /// The built-in ones, and those of the configuration.
    hosts: Hosts,
}

impl Context {
    fn api(&self, store: Arc<dyn Store>) -> Result<Api, Error> {
        let mut coordinator = self.stores.this_program()?;
        coordinator.args(["--json", "task", "resume", "--"]);
        Ok(Api::new(task::runner(self, store)?.into(), coordinator).with_user_config())
    }

    async fn find(&self, session: &args::SessionArg) -> Result<(Api, SessionId), Error> {
        let (store, id) = self.stores.find(session).await?;
        Ok((self.api(store)?, id))
    }

    async fn config(&self) -> Result<Config, Error> {
        Config::of_user(&crate::built_in_hosts()).await
    }
}

/// The exit codes that scripts rely on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Refused = 2,
    Unproven = 3,
    /// What a shell reports for SIGINT.
    Abandoned = 130,
    /// What a shell reports for SIGPIPE.
    ReaderGone = 141,
}

impl From<Ending> for Exit {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Completed => Self::Done,
            Ending::Failed | Ending::Interrupted => Self::Failed,
            Ending::Lost => Self::Unproven,
        }
    }
}

impl From<&Error> for Exit {
    fn from(error: &Error) -> Self {
        match error.class() {
            Class::Invalid => Self::Refused,
            Class::NeedsInput => Self::Unproven,
        }
    }
}

/// Runs the command with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => {
            eprintln!("error: cannot start: {error}");
            return ExitCode::from(Exit::Unproven as u8);
        }
    };
    let (console, stores) = (Console::new(cli.json), Stores::new(cli.store, cli.lease));
    let mut context = Context { console, stores, hosts: crate::built_in_hosts() };
    let exit = runtime.block_on(run(&mut context, cli.command));
    // A read of the terminal that is still waiting must not hold up the exit.
    runtime.shutdown_background();
    ExitCode::from(exit as u8)
}

async fn run(context: &mut Context, command: Command) -> Exit {
    let error = match dispatch(context, command).await {
        Ok(exit) => return exit,
        Err(_) if context.console.is_reader_gone() => return Exit::ReaderGone,
        Err(error) => error,
    };
    // With nowhere to print it, the exit code still tells.
    let _ = context.console.error(&error).await;
    Exit::from(&error)
}

async fn dispatch(context: &mut Context, command: Command) -> Result<Exit, Error> {
    logging::start(matches!(command, Command::Worker { .. }))?;
    // A bad configuration is reported by the commands that need it, and must not keep anyone from a stop.
    if matches!(
        command,
        Command::Task(_) | Command::Node(_) | Command::Mcp { .. } | Command::Doctor { .. }
    ) {
        context.hosts = context.config().await.unwrap_or_default().hosts(&context.hosts);
    }
    match command {
        Command::Run { session, turn } => start::run(context, session, turn).await,
        Command::Send { session, turn } => start::send(context, &session, turn).await,
        Command::Fork(session) => start::fork(context, &session).await,
        Command::Steer { session, text, stdin, wait } => {
            control::steer(context, &session, text, stdin, wait).await
        }
        Command::Wait(session) => control::wait(context, &session).await,
        Command::Interrupt(session) => control::interrupt(context, &session).await,
        Command::Stop { session: Some(prefix), .. } => {
            control::stop(context, &args::SessionArg { prefix }).await
        }
        Command::Stop { session: None, .. } => stop_all::stop_all(context).await,
        Command::Inbox => inbox::inbox(context).await,
        Command::Show(session) => show::show(context, &session).await,
        Command::Recover { session, proof, host_bin } => {
            control::recover(context, &session, proof, host_bin).await
        }
        Command::Resolve { session, reason } => control::resolve(context, &session, reason).await,
        Command::Rm(session) => control::remove(context, &session).await,
        Command::Answer(args) => answer::answer(context, args).await,
        Command::Status(session) => read::status(context, &session).await,
        Command::Ls { limit, all } => {
            read::list(context, if all { usize::MAX } else { limit }).await
        }
        Command::Log { session, after, follow } => {
            read::log(context, &session, after, follow).await
        }
        Command::Task(command) => task::dispatch(context, command).await,
        Command::Gc { dry_run } => task::collect_worktrees(context, dry_run).await,
        Command::Land(args) => land::land(context, args).await,
        Command::Serve(args) => serve::serve(context, args).await,
        Command::Mcp { plan } => mcp::lead(context, &plan).await,
        Command::Relay { socket } => mcp::relay(&socket).await,
        Command::Node(args) => node::run(context, args).await,
        Command::Verify => read::verify(context).await,
        Command::Inspect { host, native_id, limit } => {
            host_files::inspect(context, host, native_id, limit).await
        }
        Command::Models(host) => host_files::models(context, host).await,
        Command::Archive(args) => host_files::set_archived(context, args, true).await,
        Command::Unarchive(args) => host_files::set_archived(context, args, false).await,
        Command::Doctor { host, host_bin } => doctor::doctor(context, host, host_bin).await,
        Command::Completions { .. } if context.console.is_json() => {
            Err(Error::new(Code::InvalidArgument, "completions are a shell script, and not JSON"))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "collab", &mut script);
            context.console.write_out(&script).await.map(|()| Exit::Done)
        }
        Command::Schema if context.console.is_json() => {
            context.console.json(&line::schema()).await.map(|()| Exit::Done)
        }
        Command::Schema => {
            let schema = format!("{:#}\n", line::schema().as_value());
            context.console.write_out(schema.as_bytes()).await.map(|()| Exit::Done)
        }
        Command::Worker { session } => {
            let served = async {
                let store = context.stores.holding(&session.to_string()).await?;
                let plans = task::runner(context, Arc::clone(&store))?.into();
                let tools = TeamTools::new(plans, stores::program()?.to_string_lossy(), ["relay"]);
                let worker = Worker::new(store, crate::host_from_profile).tools(tools);
                worker.lease_time(context.stores.lease_time()).serve(session).await
            };
            served
                .await
                .inspect_err(|cause| Worker::report_failure(session, cause))
                .map(|()| Exit::Done)
        }
    }
}
