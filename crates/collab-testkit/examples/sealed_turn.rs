//! Runs one turn on each real host, with no account: `cargo run -p collab-testkit --example sealed_turn`.

use collab_testkit::{HostVersions, Sealed, install_hosts};

fn main() -> std::io::Result<()> {
    install_hosts("target/hosts", &HostVersions::pinned())?;
    let sealed = Sealed::with_hosts("target/hosts");

    for (host, headless) in [("claude", "-p"), ("codex", "exec")] {
        let output = sealed.command(host).args([headless, "@@run echo hello"]).output()?;
        println!("{host}: {}", String::from_utf8_lossy(&output.stdout).trim());
    }
    for request in sealed.model().requests() {
        println!(
            "{:?} request: {:?}, after a tool: {}",
            request.api(),
            request.prompt(),
            request.after_tool()
        );
    }
    Ok(())
}
