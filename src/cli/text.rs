//! Keeping what an agent wrote from steering the terminal.

use std::{borrow::Cow, io};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// Control characters, and the marks that make a terminal show text in another order than it runs.
fn is_harmful(character: char) -> bool {
    let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || (character.is_control() && !matches!(character, '\n' | '\t'))
}

/// The text with each harmful character spelt out, as in `\u{1b}`.
pub(super) fn harmless(text: &str) -> Cow<'_, str> {
    if !text.contains(is_harmful) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        if is_harmful(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown.into()
}

/// The start of the text's first line, with an ellipsis if there is more.
pub(super) fn brief(text: &str) -> String {
    const WIDTH: usize = 160;
    let text = text.trim();
    let start: String =
        text.chars().take_while(|&character| character != '\n').take(WIDTH).collect();
    if start.len() < text.len() { start + " …" } else { start }
}

/// Sets every line of the text off, so that none can pass for a line of ours.
pub(super) fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("  │ {line}")).collect::<Vec<_>>().join("\n")
}

/// One line of JSON, in pieces. JSON lets some harmful characters stand bare; here they are escaped.
pub(super) fn json_line(value: &impl Serialize) -> serde_json::Result<Vec<Vec<u8>>> {
    let mut line = Pieces::default();
    value.serialize(&mut Serializer::with_formatter(&mut line, EscapeHarmful))?;
    line.last.push(b'\n');
    line.full.push(line.last);
    Ok(line.full)
}

/// A buffer that grows without being copied, since one line may hold a whole answer.
#[derive(Default)]
struct Pieces {
    full: Vec<Vec<u8>>,
    last: Vec<u8>,
}

impl io::Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const PIECE: usize = 64 * 1024;
        if self.last.len() == PIECE {
            self.full.push(std::mem::take(&mut self.last));
        }
        self.last.write(&bytes[..bytes.len().min(PIECE - self.last.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct EscapeHarmful;

impl Formatter for EscapeHarmful {
    fn write_string_fragment<W: io::Write + ?Sized>(
        &mut self,
        writer: &mut W,
        mut rest: &str,
    ) -> io::Result<()> {
        while let Some((at, character)) =
            rest.char_indices().find(|(_, character)| is_harmful(*character))
        {
            write!(writer, "{}\\u{:04x}", &rest[..at], u32::from(character))?;
            rest = &rest[at + character.len_utf8()..];
        }
        writer.write_all(rest.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\u{9b}b\rc\r\n\td\u{7f}\u{202e}é";

    #[test]
    fn harmful_characters_are_spelt_out() {
        assert_eq!(harmless(HOSTILE), "a\\u{1b}[2J\\u{9b}b\\rc\n\td\\u{7f}\\u{202e}é");
    }

    #[test]
    fn json_keeps_the_text_and_shows_no_harmful_character() {
        let hostile = HOSTILE.repeat(10_000);
        let line = String::from_utf8(json_line(&hostile).unwrap().concat()).unwrap();
        assert!(!line.contains(is_harmful), "{line:?}");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), hostile);
    }
}
