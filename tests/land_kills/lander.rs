//! The process that gets killed at named steps. It sees each change through as a coordinator would, and keeps its
//! own progress in files.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use collab_git::{Change, LandOutcome, LandSettings, Landing, Message, Repository};
use futures_util::future::join_all;
use harness_collab::Sqlite;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// It fails on a file `bad`, and on `left` with `right`. It notes each commit that passes.
pub(crate) const CHECK: &str = "test ! -e ~/on-check || . ~/on-check; sleep 0.03
    test ! -e bad && ! { test -e left && test -e right; } && git rev-parse HEAD >>~/passed";

/// The first argument is the remote or a dash, and the others name the changes.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn serve(args: &[String]) -> ExitCode {
    match run(&args[0], &args[1..]).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn home(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("HOME").unwrap()).join(name)
}

fn note(name: &str, text: &str) -> Result {
    fs::write(home("next"), text)?;
    Ok(fs::rename(home("next"), home(name))?)
}

async fn run(remote: &str, names: &[String]) -> Result {
    note("pid", &std::process::id().to_string())?;
    let mut settings = LandSettings::new(CHECK);
    settings.into = Some("main".into());
    settings.remote = (remote != "-").then(|| remote.to_owned());
    let (store, repository) =
        (Sqlite::open(home("collab.db")).await?, Repository::open(".").await?);
    let landing =
        Landing::builder(store, &repository, home("data"), settings).open("night").await?;
    let ends = join_all(names.iter().map(|name| see_through(&landing, name))).await;
    landing.close().await;
    ends.into_iter().collect()
}

async fn see_through(landing: &Landing, name: &str) -> Result {
    let (outcome_file, round_file) = (format!("{name}.outcome"), format!("{name}.round"));
    while !home(&outcome_file).exists() {
        let round: u32 = fs::read_to_string(home(&round_file)).map_or(Ok(0), |it| it.parse())?;
        let (worktree, id) = (landing.worktree(name).await?, format!("{name}.{round}"));
        if !home(&id).exists() {
            edit(worktree.path(), name)?;
            note(&id, "")?;
        }
        let work = worktree.save(&id).await?;
        note(&format!("{name}.work"), &work.reference)?;
        landing.submit(&id, Change::squash(&work, &Message::new(name, ""))).await?;
        match landing.outcome(&id).await? {
            outcome @ (LandOutcome::Conflict { .. } | LandOutcome::Stuck { .. }) => {
                worktree.update(&work).await?;
                note(&round_file, &(round + 1).to_string())?;
                if let LandOutcome::Stuck { reason } = outcome {
                    return Err(format!("stuck: {reason}").into());
                }
            }
            outcome => note(&outcome_file, &serde_json::to_string(&outcome)?)?,
        }
    }
    if let Some(worktree) = landing.find_worktree(name).await? {
        worktree.release().await?;
    }
    Ok(())
}

/// What became of a change, and the ref of its work.
pub(crate) fn end(home: &Path, name: &str) -> (LandOutcome, String) {
    let read = |kind| fs::read_to_string(home.join(format!("{name}.{kind}"))).unwrap();
    (serde_json::from_str(&read("outcome")).unwrap(), read("work"))
}

/// Adds a file of the change's name. `one` and `two` also add a line to one file, and so conflict.
fn edit(root: &Path, name: &str) -> Result {
    fs::write(root.join(name), name.repeat(20_000))?;
    if ["one", "two"].contains(&name) {
        let shared = fs::read_to_string(root.join("shared"))?;
        let has_other = ["one", "two"].iter().any(|it| *it != name && shared.contains(it));
        // A kill in the middle must not take the other's line away.
        fs::write(home(&format!("{name}.shared")), if has_other { "one two" } else { name })?;
        fs::rename(home(&format!("{name}.shared")), root.join("shared"))?;
    }
    Ok(())
}
