//! One turn on the real Codex with no account: through the library, and then through each `collab`
//! program that is named as an argument. The model is scripted.
//!
//! ```text
//! cargo xtask hosts --install-only
//! cargo run --example first_turn
//! ```

use collab_testkit::Sealed;
use harness_collab::{Codex, Session, Sqlite};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sealed = Sealed::new();
    let host = Codex::new().env_clear().envs(sealed.env());
    let store = Sqlite::open(sealed.home().join("collab.db")).await?;
    let session = Session::builder(host, store).cwd(sealed.project()).open().await?;
    assert_eq!(session.send("@@say hello").await?.outcome().await?.text(), "hello");
    assert!(session.close().await?.stopped());
    println!("the library ran a turn");

    for collab in std::env::args().skip(1) {
        let output =
            sealed.command(&collab).args(["run", "--host", "codex", "@@say hello"]).output()?;
        assert!(output.status.success() && output.stdout == b"hello\n", "{output:?}");
        println!("{collab} ran a turn");
    }
    Ok(())
}
