//! Reading the JSON that hosts write.

use serde::de::DeserializeOwned;

/// Parses one line. An unpaired surrogate escape, which JavaScript writes when it cuts a string,
/// becomes U+FFFD, as do bytes that are not UTF-8.
pub fn parse_line<T: DeserializeOwned>(line: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(line).or_else(|_| {
        let mut line = String::from_utf8_lossy(line).into_owned().into_bytes();
        replace_unpaired_surrogates(&mut line);
        serde_json::from_slice(&line)
    })
}

fn replace_unpaired_surrogates(json: &mut [u8]) {
    const ESCAPE: usize = r"\uFFFD".len();
    let mut at = 0;
    while at < json.len() {
        at += match escaped_unit(json, at) {
            Some(0xD800..=0xDBFF)
                if matches!(escaped_unit(json, at + ESCAPE), Some(0xDC00..=0xDFFF)) =>
            {
                2 * ESCAPE
            }
            Some(0xD800..=0xDFFF) => {
                json[at..at + ESCAPE].copy_from_slice(br"\uFFFD");
                ESCAPE
            }
            // Step over what is escaped, so that `\\u` is not taken for an escape.
            _ if json[at] == b'\\' => 2,
            _ => 1,
        };
    }
}

fn escaped_unit(json: &[u8], at: usize) -> Option<u16> {
    let digits = json.get(at..)?.strip_prefix(br"\u")?.get(..4)?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unpaired_surrogates_are_replaced() {
        let text: String =
            parse_line(br#""a\ud83d \ud83d\ude00 \ude00 \\ud83d \ud83d\ud83d\ude00""#).unwrap();
        assert_eq!(text, "a\u{fffd} 😀 \u{fffd} \\ud83d \u{fffd}😀");
    }

    #[test]
    fn a_cut_escape_is_an_error() {
        assert!(parse_line::<String>(br#""\ud8"#).is_err());
        assert!(parse_line::<String>(br#""\"#).is_err());
    }
}
