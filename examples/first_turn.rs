//! One turn on the real Codex with no account: through the library, and then through each `collab`
//! program that is named as an argument, which also has to land a plan and serve its page. The model is scripted.
//!
//! ```text
//! cargo xtask hosts --install-only
//! cargo run --example first_turn
//! ```

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
};

use collab_testkit::Sealed;
use harness_collab::{Codex, Session, Sqlite};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const PLAN: &str = r#"id = "first"
land = { check = "test -e note" }
subtask = [{ id = "note", host = "codex", prompt = "@@patch note landed" }]
"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let sealed = Sealed::new();
    let host = Codex::new().env_clear().envs(sealed.env());
    let store = Sqlite::open(sealed.home().join("collab.db")).await?;
    let session = Session::builder(host, store).cwd(sealed.project()).open().await?;
    assert_eq!(session.send("@@say hello").await?.outcome().await?.text(), "hello");
    assert!(session.close().await?.stopped());
    println!("the library ran a turn");

    for collab in std::env::args().skip(1) {
        let sealed = Sealed::new();
        let output =
            sealed.command(&collab).args(["run", "--host", "codex", "@@say hello"]).output()?;
        assert!(output.status.success() && output.stdout == b"hello\n", "{output:?}");

        std::fs::write(sealed.project().join("plan.toml"), PLAN)?;
        assert!(sealed.command(&collab).args(["task", "run", "plan.toml"]).status()?.success());
        assert_eq!(
            sealed.command("git").args(["show", "collab/first:note"]).output()?.stdout,
            b"landed\n"
        );

        assert!(page(&sealed, &collab)?.contains("<script"));
        println!("{collab} ran a turn, landed a plan and served its page");
    }
    Ok(())
}

fn page(sealed: &Sealed, collab: &str) -> Result<String> {
    let mut server =
        sealed.command(collab).args(["--json", "serve"]).stdout(Stdio::piped()).spawn()?;
    let serving = BufReader::new(server.stdout.take().ok_or("no pipe")?)
        .lines()
        .next()
        .ok_or("no link")??;
    let field = |name: &str| serving.split(&format!("\"{name}\":\"")).nth(1)?.split('"').next();
    let (address, token) = field("address").zip(field("token")).ok_or("no address or token")?;
    let (mut connection, mut page) = (TcpStream::connect(address)?, String::new());
    write!(
        connection,
        "GET / HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n"
    )?;
    connection.read_to_string(&mut page)?;
    server.kill()?;
    server.wait()?;
    Ok(page)
}
