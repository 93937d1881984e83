//! `cargo xtask bench [NAME [ARG...]]`: the workspace's benchmarks, under a line that names the hardware.

use std::env::consts::{ARCH, OS};
use std::process::Command;
use std::{fs, thread};

use crate::Result;
use crate::workspace::{cargo, pinned_hosts, step};

pub(crate) fn run(arguments: &[&str]) -> Result {
    // It is a section of that benchmark, whose rig it shares.
    let arguments = if arguments == ["serve"] { &["sessions", "serve"] } else { arguments };
    let (name, for_the_bench) = arguments.split_first().unwrap_or((&"*", &[]));
    let hosts = pinned_hosts()?;
    if matches!(arguments, [] | ["sessions"]) || arguments.contains(&"serve") {
        crate::scripts::install_for_page()?;
    }
    if matches!(arguments, [] | ["sessions"]) || arguments.contains(&"acp") {
        crate::workspace::install_other_acp_agents(&hosts)?;
    }
    println!("{}", hardware());
    let bench = || cargo(&hosts, "bench --workspace --all-features --no-fail-fast --bench");
    step(bench().args([name, "--"]).args(for_the_bench))?;
    // It needs whole workers, which the store's own crate does not have.
    if matches!(arguments, ["store"] | ["store", "postgres"]) {
        step(bench().args(["sessions", "--", "fleet"]))?;
    }
    Ok(())
}

fn hardware() -> String {
    let (processor, memory) = if cfg!(target_os = "macos") {
        let memory =
            output("sysctl", &["-n", "hw.memsize"]).and_then(|bytes| bytes.parse::<f64>().ok());
        (output("sysctl", &["-n", "machdep.cpu.brand_string"]), memory)
    } else {
        let kib = field("/proc/meminfo", "MemTotal")
            .and_then(|text| text.strip_suffix(" kB")?.parse::<f64>().ok());
        (field("/proc/cpuinfo", "model name"), kib.map(|kib| kib * 1024.0))
    };
    let unknown = || "unknown".to_owned();
    format!(
        "processor: {}; usable cores: {}; memory: {}; system: {OS} {} {ARCH}; compiler: {}",
        processor.unwrap_or_else(unknown),
        thread::available_parallelism().map_or_else(|_| unknown(), |cores| cores.to_string()),
        memory.map_or_else(unknown, |bytes| format!("{:.1} GiB", bytes / f64::from(1 << 30))),
        output("uname", &["-r"]).unwrap_or_else(unknown),
        output("rustc", &["--version"]).unwrap_or_else(unknown),
    )
}

/// The value of the first `name: value` line in a file.
fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program)
        .args(arguments)
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
