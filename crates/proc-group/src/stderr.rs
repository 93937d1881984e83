//! The end of a tree's stderr, fit for an error message.

use std::{cmp::Reverse, collections::VecDeque, ffi::OsString, fmt, sync::LazyLock};

use regex_lite::Regex;

const SHOWN: usize = 8 * 1024;
/// More is kept than shown, so that a secret across the start of what is shown is still recognised.
const KEPT: usize = 2 * SHOWN;
/// Shorter values, such as `1` or `true`, would blank out ordinary text.
const SHORTEST_SECRET: usize = 6;
const SECRET_NAMES: [&str; 7] = ["KEY", "TOKEN", "SECRET", "PASSW", "CREDENTIAL", "AUTH", "COOKIE"];

/// The groups are what surrounds the secret, and are kept.
static SHAPES: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        r"(?i)(\b(?:bearer|authorization\W{1,4}basic)\s+)[\w.~+/=-]{8,}",
        r#"(?i)((?:api[_-]?key|(?:access|private|secret)[_-]?key|token|secret|password|passwd)\\?["']?\s*[=:]\s*\\?)(?:"[^"\n]*"|'[^'\n]*'|[^\s"',;&]+)"#,
        r"(://[^\s/:@]*:)[^\s/]+(@)",
        r"()\b(?:sk-[\w-]{8,}|gh[pousr]_\w{16,}|github_pat_\w{16,}|xox[a-z]-[\w-]{8,}|AKIA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w.-]{8,})",
    ]
    .map(|shape| Regex::new(shape).expect("the pattern is valid"))
});

#[derive(Clone)]
pub(crate) struct Tail {
    bytes: VecDeque<u8>,
    cut: bool,
    secrets: Vec<String>,
}

impl Tail {
    /// The values of variables with telling names count as secrets, whatever they look like.
    pub(crate) fn new(environment: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let mut secrets: Vec<String> = environment
            .into_iter()
            .filter(|(name, value)| {
                let name = name.to_string_lossy().to_ascii_uppercase();
                value.len() >= SHORTEST_SECRET
                    && SECRET_NAMES.iter().any(|telling| name.contains(telling))
            })
            .map(|(_, value)| value.to_string_lossy().into_owned())
            .collect();
        // One secret may contain another.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self { bytes: VecDeque::new(), cut: false, secrets }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.cut |= self.bytes.len() + bytes.len() > KEPT;
        self.bytes.extend(&bytes[bytes.len().saturating_sub(KEPT)..]);
        self.bytes.drain(..self.bytes.len().saturating_sub(KEPT));
    }

    pub(crate) fn into_text(mut self) -> String {
        let mut text = String::from_utf8_lossy(self.bytes.make_contiguous()).into_owned();
        for secret in &self.secrets {
            text = text.replace(secret, "[redacted]");
        }
        for shape in SHAPES.iter() {
            text = shape.replace_all(&text, "${1}[redacted]${2}").into_owned();
        }
        // The first word after a cut may be the end of a secret.
        let first_whole = if self.cut { text.find(char::is_whitespace).unwrap_or(0) } else { 0 };
        let start = first_whole.max(text.ceil_char_boundary(text.len().saturating_sub(SHOWN)));
        text[start..].trim().to_owned()
    }
}

impl fmt::Debug for Tail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tail").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let mut tail = Tail::new([
            ("MY_API_KEY".into(), "plain-words".into()),
            ("HOME".into(), "/home/me".into()),
        ]);
        text.as_bytes().chunks(7).for_each(|read| tail.push(read));
        tail.into_text()
    }

    #[test]
    fn secrets_are_redacted() {
        for (text, expected) in [
            ("bad key plain-words in /home/me", "bad key [redacted] in /home/me"),
            ("Authorization: Bearer abc.def-12345", "Authorization: Bearer [redacted]"),
            ("rejected sk-ant-api03-abcdefgh.", "rejected [redacted]."),
            ("postgres://me:hunter2@db/tasks", "postgres://me:[redacted]@db/tasks"),
            (r#"{"api_key": "two words", "n": 1}"#, r#"{"api_key": [redacted], "n": 1}"#),
            ("GET /?access_token=abc&page=2", "GET /?access_token=[redacted]&page=2"),
        ] {
            assert_eq!(shown(text), expected);
        }
    }

    #[test]
    fn ordinary_errors_are_left_alone() {
        let text =
            "task-runner-failed: max_tokens: 4096 at http://localhost:8080/v1, token expired";
        assert_eq!(shown(text), text);
    }

    #[test]
    fn no_cut_shows_part_of_a_secret() {
        for edge in [SHOWN, KEPT] {
            // A long secret shrinks when redacted, which brings the start of what is kept into view.
            for rest in [".".repeat(edge - 6), format!("sk-{}", "a".repeat(edge - 9))] {
                let text = shown(&format!("plain-words {rest}"));
                assert!(text.len() <= SHOWN && !text.contains("words"), "{}", &text[..10]);
            }
        }
    }
}
