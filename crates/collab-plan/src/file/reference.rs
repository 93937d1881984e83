//! Generates `docs/keys.md` from the types that a plan is read into. `UPDATE_GENERATED=1` rewrites it.

use std::{env, fs};

use schemars::{JsonSchema, schema_for};

use crate::{TurnOptions, definition::Terms};

const INTRODUCTION: &str = "# The keys of a plan

A test generates this page from the code. [Plans](plans.md) explains how the keys work together.

Each `[[subtask]]` needs an `id`, a `host`, and either a `prompt` or a `prompt-file`. It can also have `judge` and
`candidates`, which [Teams](teams.md) describes. A host's own [flags](flags.md#collab-run), such as `--sandbox`, are keys
too, without their dashes.
";

fn table<T: JsonSchema>(title: &str) -> String {
    let mut table = format!("\n## {title}\n\n| Key | Meaning |\n|---|---|\n");
    for (key, about) in schema_for!(T).get("properties").unwrap().as_object().unwrap() {
        let meaning =
            about["description"].as_str().unwrap_or_else(|| panic!("{key} is undocumented"));
        table += &format!("| `{key}` | {} |\n", meaning.replace('\n', " "));
    }
    table
}

#[test]
fn the_reference_of_keys_is_current() {
    let tables = [
        table::<Terms>("A subtask"),
        table::<TurnOptions>("A subtask's agent"),
        table::<collab_git::LandSettings>("`[land]`"),
    ];
    let (path, page) = ("../../docs/keys.md", INTRODUCTION.to_owned() + &tables.concat());
    if env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1") {
        fs::write(path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "run this test with UPDATE_GENERATED=1");
}
