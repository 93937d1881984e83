//! Lands three changes in a scratch repository. One of them fails the check, and stays out.

use std::{fs, process::Command};

use collab_core::store::Memory;
use collab_git::{Change, LandSettings, Landing, Message, Repository};

const PROJECT: &str = "git init -q -b main && git config user.name Example && \
    git config user.email example@example.com && git config commit.gpgSign false && \
    git commit -q --allow-empty -m Begin";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (project, home) = (tempfile::tempdir()?, tempfile::tempdir()?);
    Command::new("sh").args(["-c", PROJECT]).current_dir(&project).status()?;

    let repository = Repository::open(&project).await?;
    let mut settings = LandSettings::new("! grep -s broken *.txt");
    settings.into = Some("main".into());
    let landing = Landing::builder(Memory::new(), &repository, home.path(), settings);
    let landing = landing.open("example").await?;

    let changes = [("login", "fixed"), ("search", "broken"), ("export", "fixed")];
    for (name, text) in changes {
        let worktree = landing.worktree(name).await?;
        fs::write(worktree.path().join(format!("{name}.txt")), text)?;
        let work = worktree.save("1").await?;
        let message = Message::new(&format!("Fix the {name}"), "");
        landing.submit(name, Change::squash(&work, &message)).await?;
        worktree.release().await?;
    }
    for (name, _) in changes {
        println!("{name}: {}", landing.outcome(name).await?);
    }
    landing.close().await;

    Command::new("git").args(["--no-pager", "log", "--oneline"]).current_dir(&project).status()?;
    Ok(())
}
