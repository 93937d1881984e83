//! Commit messages from text that anyone may have written.

use std::fmt;

const SUBJECT_CHARS: usize = 72;
const BODY_CHARS: usize = 8 * 1024;

/// A commit message: a subject, a body and trailers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    subject: String,
    body: String,
    trailers: Vec<(String, String)>,
}

impl Message {
    /// The subject is the first line of `title`, cut to 72 characters. The body is cut to 8,192.
    /// Control characters are dropped.
    pub fn new(title: &str, body: &str) -> Self {
        let first = clean(title).find(|line| !line.is_empty());
        let subject = cut(first.as_deref().unwrap_or("Land a change").trim(), SUBJECT_CHARS);
        let body = cut(clean(body).collect::<Vec<_>>().join("\n").trim(), BODY_CHARS);
        Self { subject, body, trailers: Vec::new() }
    }

    /// Adds a trailer. A line of the body that looks like it is quoted, so that none can be forged.
    #[must_use]
    pub fn trailer(mut self, key: &str, value: &str) -> Self {
        let [key, value] = [key, value].map(|text| clean(text).collect::<Vec<_>>().join(" "));
        self.trailers.push((key, value));
        self
    }

    /// Whether git would take the line for a trailer of ours, or for the end of the message.
    fn misleads(&self, line: &str) -> bool {
        let key = line.split(':').next().unwrap_or_default().trim();
        line.starts_with("---")
            || line.starts_with("# ---")
            || line.contains(':') && self.trailers.iter().any(|it| it.0.eq_ignore_ascii_case(key))
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = (!self.body.is_empty()).then_some("");
        for line in [self.subject.as_str()].into_iter().chain(gap).chain(self.body.lines()) {
            writeln!(f, "{}{line}", if self.misleads(line) { "> " } else { "" })?;
        }
        if !self.trailers.is_empty() {
            writeln!(f)?;
        }
        self.trailers.iter().try_for_each(|(key, value)| writeln!(f, "{key}: {value}"))
    }
}

fn clean(text: &str) -> impl Iterator<Item = String> {
    let is_hidden = |it: char| {
        it.is_control() && it != '\t'
            || matches!(it, '\u{feff}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.lines().map(move |line| line.replace(is_hidden, "").trim_end().to_owned())
}

fn cut(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}
