//! The checked-in files that are generated from the code. `UPDATE_GENERATED=1` rewrites them.

use std::{env, fs, path::Path};

use harness_collab::{Class, Code};

use crate::collab::PROGRAM;

fn check(file: &str, current: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1") {
        fs::write(&path, current).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == current,
        "{file} is out of date; run this test with UPDATE_GENERATED=1"
    );
}

#[test]
fn the_output_schema_is_current() {
    let printed = std::process::Command::new(PROGRAM).env_clear().arg("schema").output().unwrap();
    check("schemas/output.json", str::from_utf8(&printed.stdout).unwrap());
}

#[test]
fn the_table_of_error_codes_is_current() {
    let mut page = String::from(
        "# Error codes\n\n\
         Every error has one of these codes: `Error::code()` in Rust, and `code` in an `error` line. A code's name and\n\
         class never change. After an *invalid* one, fix the call; it had no effect. One that *needs input* says that\n\
         something is unproven, damaged or out of reach. A test generates this page from `collab_core::Code`.\n\n\
         | Code | Class | Exit | Meaning |\n|---|---|---|---|\n",
    );
    for code in Code::ALL {
        let class = if code.class() == Class::Invalid { "invalid | 2" } else { "needs input | 3" };
        page += &format!("| `{code}` | {class} | {} |\n", code.meaning());
    }
    check("docs/errors.md", &page);
}

#[test]
fn the_openapi_document_is_current() {
    check("schemas/openapi.json", &format!("{:#}\n", harness_collab::server::openapi()));
}

#[test]
fn the_reference_of_flags_is_current() {
    let help = |words: &[String]| {
        let printed =
            std::process::Command::new(PROGRAM).env_clear().args(words).arg("-h").output();
        String::from_utf8(printed.unwrap().stdout).unwrap()
    };
    let mut page = String::from(
        "# Commands and flags\n\n\
         A test generates this page from `collab -h`. [The command](command.md) explains how the parts work together.\n\
         The options of the first section go with every command.\n",
    );
    let (top, mut commands) = (help(&[]), vec![Vec::<String>::new()]);
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let shared: Vec<_> = top.lines().map(squeezed).filter(|line| line.starts_with('-')).collect();
    while let Some(words) = commands.pop() {
        let text = help(&words);
        let listed = text.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names =
            listed.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help");
        let below: Vec<_> = names.map(|name| [&words[..], &[name.to_owned()]].concat()).collect();
        commands.extend(below.into_iter().rev());
        let own = text.lines().filter(|line| words.is_empty() || !shared.contains(&squeezed(line)));
        let own = own.map(str::trim_end).collect::<Vec<_>>().join("\n");
        let own = own.replace("\nEverywhere:\n\n", "\n");
        let title = format!("collab {}", words.join(" "));
        let own = own.trim_end().trim_end_matches("Everywhere:").trim_end();
        let own = own.trim_end_matches("Options:").trim_end();
        page += &format!("\n## {}\n\n```text\n{own}\n```\n", title.trim_end());
    }
    check("docs/flags.md", &page);
}
