//! The password file, `~/.pgpass`.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

/// The password for a host, port, database and user. As in libpq, a file that others may read is
/// passed over.
pub(super) fn password(path: &Path, wanted: [&str; 4]) -> Option<String> {
    if fs::metadata(path).ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!(path = %path.display(), "ignoring a password file that is not private");
        return None;
    }
    find(&fs::read_to_string(path).ok()?, wanted)
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
    lines
        .map(fields)
        .filter(|fields| {
            fields.iter().zip(wanted).all(|(field, want)| field == "*" || field == want)
        })
        .find_map(|fields| fields.into_iter().nth(4))
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => field.push(characters.next().unwrap_or('\\')),
            ':' => fields.push(std::mem::take(&mut field)),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_line_that_matches_gives_the_password() {
        let text = "# note\r\n\r\ndb:1:*:you:no\r\n*:1:a:me:x\\:y\\\\\r\n*:*:*:me:later\r\n";
        assert_eq!(super::find(text, ["db", "1", "a", "me"]).as_deref(), Some("x:y\\"));
        assert_eq!(super::find(text, ["db", "2", "a", "you"]), None);
    }
}
