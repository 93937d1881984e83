//! Compiles the anchor (`anchor/`) for the target, so that the library can embed it.

use std::{env, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rustc-check-cfg=cfg(anchor)");
    println!("cargo::rerun-if-changed=anchor");
    println!("cargo::rerun-if-changed=src/wire.rs");

    let var = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    // The anchor spells out Linux's signal numbers, which differ on MIPS and SPARC.
    let arch = var("CARGO_CFG_TARGET_ARCH");
    if var("CARGO_CFG_TARGET_OS") != "linux"
        || arch.starts_with("mips")
        || arch.starts_with("sparc")
    {
        return;
    }

    let mut rustc = Command::new(var("RUSTC"));
    rustc.args([
        "anchor/main.rs",
        "--crate-name=anchor",
        "--edition=2024",
        "--target",
        &var("TARGET"),
    ]);
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Ccodegen-units=1"]);
    rustc.arg("-o").arg(PathBuf::from(var("OUT_DIR")).join("anchor"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.args(link_flags(&var("CARGO_ENCODED_RUSTFLAGS")));

    let status = rustc.status().expect("rustc can be run");
    assert!(status.success(), "the anchor did not compile");
    println!("cargo::rustc-cfg=anchor");
}

/// The user's flags that say how to link for the target. Coverage and sanitizers stay out of the anchor.
fn link_flags(encoded: &str) -> Vec<String> {
    const KEPT: [&str; 5] = ["-Clink-", "-Clinker", "-Ctarget-feature", "-L", "--sysroot"];
    encoded
        .replace("-C\x1f", "-C")
        .replace("-L\x1f", "-L")
        .replace("--sysroot\x1f", "--sysroot=")
        .split('\x1f')
        .filter(|flag| KEPT.iter().any(|kept| flag.starts_with(kept)))
        .map(str::to_owned)
        .collect()
}
