//! What sessions cost, against their targets, as Markdown tables. Arguments pick sections, and
//! `sdks` adds the vendors' SDKs to the clients that are compared.
//!
//! The hosts are the real ones in the testkit's seal. The model runs in this process, so every client
//! whose CPU or memory counts runs in another: this program again, in one of the [`roles`].

mod acp;
mod bare;
mod client;
mod fleet;
mod meter;
mod report;
mod rig;
mod roles;
mod scale;
mod sdks;
mod serve;
mod tools;
mod turns;
mod workers;

use std::process::ExitCode;

use sdks::Sdks;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
type Section = (&'static str, fn(Option<&Sdks>) -> Result);

const SECTIONS: [Section; 13] = [
    ("cold", turns::cold),
    ("warm", turns::warm),
    ("deltas", turns::deltas),
    ("big", turns::big),
    ("worker", |_| workers::kept()),
    ("tools", |_| tools::calls()),
    ("long", |_| workers::long_life()),
    ("crowd", |_| scale::crowd()),
    ("journal", |_| scale::long_journal()),
    ("ls", |_| scale::many_sessions()),
    ("fleet", |_| fleet::run()),
    ("acp", |_| acp::run()),
    ("serve", |_| serve::run()),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let mut arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments[..] {
        [roles::FLAG, ref role @ ..] => roles::play(role),
        // `cargo test --all-targets` runs this too, without the flag.
        _ if !arguments.contains(&"--bench") => Ok(()),
        _ if !cfg!(target_os = "linux") => Err("the sessions benchmark needs Linux".into()),
        _ => {
            let with_sdks = arguments.contains(&"sdks");
            arguments.retain(|word| !["--bench", "sdks"].contains(word));
            run(&arguments, with_sdks)
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(wanted: &[&str], with_sdks: bool) -> Result {
    let names = SECTIONS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|word| !names.contains(word)) {
        return Err(format!("there is no section {unknown:?}; use {}", names.join(", ")).into());
    }
    let sdks = with_sdks.then(Sdks::install).transpose()?;
    let chosen = |(name, _): &Section| wanted.is_empty() || wanted.contains(name);
    SECTIONS.into_iter().filter(chosen).try_for_each(|(_, section)| section(sdks.as_ref()))
}

/// Runs a future on one thread, as `collab` does.
fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future)
}
