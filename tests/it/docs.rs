//! The manual's examples work. Its Rust is compiled as doctests, from `src/lib.rs`.

use std::{fs, path::Path, process::Stdio};

use harness_collab::{built_in_hosts, plan::Plan};

use crate::collab::{Collab, PROGRAM};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each page's name and text.
fn pages() -> Vec<(String, String)> {
    let docs =
        fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let names =
        docs.map(|name| format!("docs/{}", name.display())).filter(|name| name.ends_with(".md"));
    let names = names.chain(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(String::from));
    let mut pages: Vec<_> = names
        .map(|name| (name.clone(), fs::read_to_string(format!("{ROOT}/{name}")).unwrap()))
        .collect();
    pages.sort();
    pages
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[tokio::test]
async fn the_tutorial_runs_and_prints_what_it_shows() {
    let (collab, page) =
        (Collab::new(), fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap());
    // The first block starts the playground, which is this seal with `collab` in it.
    let script = format!("exec 2>&1\nPATH=$0:$PATH\n{}", blocks(&page, "sh")[1..].concat());
    let mut shell = tokio::process::Command::from(collab.sealed.command("bash"));
    shell.args(["-c", &script]).arg(Path::new(PROGRAM).parent().unwrap()).stdin(Stdio::null());
    let output = tokio::time::timeout(3 * collab_testkit::HANG_GUARD, shell.output()).await;
    let printed = String::from_utf8(output.unwrap().unwrap().stdout).unwrap();

    let mut rest = printed.as_str();
    for piece in blocks(&page, "text").concat().split(['\n', '…']).map(str::trim) {
        let found =
            rest.find(piece).unwrap_or_else(|| panic!("{piece:?} is missing from:\n{printed}"));
        rest = &rest[found + piece.len()..];
    }
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn every_plan_and_configuration_in_the_manual_loads() {
    let collab = Collab::new().with("COLLAB_CONFIG", "config.toml");
    collab.git(&["remote", "add", "origin", "."]);
    fs::create_dir(collab.file("prompts")).unwrap();
    collab.write("prompts/docs.md", "Write the docs.");
    let mut loaded = 0;
    for (name, page) in pages() {
        let is_codexs = |block: &&str| block.starts_with("[mcp_servers");
        for block in blocks(&page, "toml").into_iter().filter(|block| !is_codexs(block)) {
            // A part of a plan gets the rest.
            let is_plan =
                ["[[subtask]]", "[land]", "[team]", "\ntime ="].iter().any(|it| block.contains(it));
            let (mut plan, config) =
                if is_plan { (block.to_owned(), "") } else { (String::new(), block) };
            if !plan.trim_start().starts_with("id =") {
                plan = format!("id = 'example'\n{plan}");
            }
            if !plan.contains("[[subtask]]") {
                plan += "\n[[subtask]]\nid = 'a'\nhost = 'claude'\nprompt = 'Work.'\n";
            } else if !plan.contains("[land]") {
                plan += "\n[land]\ncheck = 'true'\n";
            }
            collab.write("config.toml", config);
            collab.write("plan.toml", plan);
            let tried =
                collab.command(&["task", "run", "plan.toml", "--dry-run"]).output().await.unwrap();
            assert!(
                tried.status.success(),
                "{name}:\n{block}\n{}",
                String::from_utf8_lossy(&tried.stderr)
            );
            loaded += 1;
        }
    }
    assert!(loaded >= 10, "only {loaded} examples were found");
}

#[test]
fn fuzzed_plans_are_read_or_refused_with_a_line() {
    let (pages, collab, hosts) = (pages(), Collab::new(), built_in_hosts());
    let plans: Vec<_> = pages.iter().flat_map(|(_, page)| blocks(page, "toml")).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    collab_testkit::fuzz(&plans, |input| {
        let text = String::from_utf8_lossy(input);
        // Outside any repository, so that no time goes to git.
        if let Err(error) = runtime.block_on(Plan::parse(&text, collab.sealed.home(), &hosts)) {
            assert!(text.len() > Plan::MAX_BYTES || error.message().contains("line "), "{error}");
        }
    });
}

#[test]
fn every_link_leads_somewhere_and_every_rust_block_is_compiled() {
    let (pages, facade) = (pages(), include_str!("../../src/lib.rs"));
    for (name, page) in &pages {
        assert!(
            !page.contains("```rust") || facade.contains(name),
            "src/lib.rs does not compile {name}"
        );
        let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let own = Path::new(ROOT).join(name);
            let target = if file.is_empty() { own } else { own.with_file_name(file) };
            let anchor = |line: &str| {
                let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                words.replace(|it: char| !it.is_alphanumeric() && it != '-', "")
            };
            let has_heading =
                |text: String| text.lines().any(|it| it.starts_with('#') && anchor(it) == heading);
            let leads = target.exists()
                && (heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading));
            assert!(leads, "{name} links to {link}");
        }
    }
}
