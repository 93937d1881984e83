//! Compiles the anchor (`anchor/`) for the target, so that the library can embed it.

use std::{env, fs, path::PathBuf, process::Command};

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
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Clto"]);
    let anchor = PathBuf::from(var("OUT_DIR")).join("anchor");
    rustc.arg("-o").arg(&anchor);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.args(link_flags(&var("CARGO_ENCODED_RUSTFLAGS")));

    if !rustc.status().expect("rustc can be run").success() {
        assert!(var("TARGET") != var("HOST"), "the anchor did not compile");
        // `cargo check` and `cargo doc` need no linker for the target, and must not start to.
        println!(
            "cargo::warning=the anchor could not be linked for this target; contained trees will not start"
        );
        // A file that never exists, so that the next build tries again.
        println!("cargo::rerun-if-changed=anchor/not-linked");
        fs::write(anchor, []).expect("OUT_DIR is writable");
    }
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
