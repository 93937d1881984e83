//! The syntax of directives.

use std::str::FromStr;
use std::time::Duration;

use hyper::StatusCode;
use serde_json::Value;

const VERBS: [&str; 16] = [
    "say", "run", "patch", "tool", "json", "think", "stream", "big", "hold", "fail", "limit",
    "flaky", "try", "cut", "quota", "loop",
];
const MOST_BYTES: usize = 1 << 30;

#[derive(Debug)]
pub(crate) enum Directive<'a> {
    Say(&'a str),
    Run(&'a str),
    Try(&'a str),
    Loop(&'a str),
    Cut { first: &'a str, rest: &'a str },
    Quota,
    Patch { file: &'a str, text: &'a str },
    Tool { name: &'a str, input: &'a str },
    Json(Value),
    Think(&'a str),
    Stream { count: u32, pause: Duration },
    Big(usize),
    Hold(&'a str),
    Fail(StatusCode),
    Limit,
    Flaky { failures: u64, status: StatusCode },
}

/// The directive in `line`, from its `@@` to the end. A later `@@` belongs to its argument.
pub(crate) fn find(line: &str) -> Option<&str> {
    line.match_indices('@')
        .map(|(at, _)| &line[at..])
        .find(|rest| starts_with_verb(rest))
        .map(str::trim_end)
}

fn starts_with_verb(text: &str) -> bool {
    let Some(text) = text.strip_prefix("@@") else { return false };
    VERBS
        .iter()
        .filter_map(|verb| text.strip_prefix(verb))
        .any(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

impl<'a> Directive<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, String> {
        let (verb, argument) = first_word(text);
        let (first, rest) = first_word(argument);
        let (second, _) = first_word(rest);
        Ok(match verb {
            "@@say" => Self::Say(argument),
            "@@run" => Self::Run(argument),
            "@@try" => Self::Try(argument),
            "@@loop" => Self::Loop(argument),
            "@@cut" => Self::Cut { first, rest },
            "@@quota" => Self::Quota,
            "@@patch" => Self::Patch { file: first, text: rest },
            "@@tool" => Self::Tool { name: first, input: rest },
            "@@json" => Self::Json(json(argument)?),
            "@@think" => Self::Think(argument),
            "@@stream" => Self::Stream {
                count: number(first)?,
                pause: Duration::from_millis(number(second)?),
            },
            "@@big" => match number(first)? {
                bytes @ ..=MOST_BYTES => Self::Big(bytes),
                _ => return Err(format!("the limit is {MOST_BYTES} bytes")),
            },
            "@@hold" => Self::Hold(first),
            "@@fail" => Self::Fail(status(first)?),
            "@@limit" => Self::Limit,
            "@@flaky" => Self::Flaky { failures: number(first)?, status: status(second)? },
            _ => return Err("unknown directive".to_owned()),
        })
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn number<N: FromStr>(word: &str) -> Result<N, String> {
    word.parse().map_err(|_| format!("expected a whole number, found {word:?}"))
}

fn status(word: &str) -> Result<StatusCode, String> {
    let failure = word
        .parse()
        .ok()
        .filter(|status: &StatusCode| status.is_client_error() || status.is_server_error());
    failure.ok_or_else(|| format!("expected an HTTP status from 400 to 599, found {word:?}"))
}

pub(super) fn json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| format!("expected JSON: {error}"))
}
