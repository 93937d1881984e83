//! Damage for the property tests of the decoder and the transcript reader.

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::Value;

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Damage {
    None,
    Drop,
    Repeat,
    Cut(Index),
    /// A line feed in the middle.
    Split(Index),
    /// A byte replaced.
    Flip(Index, u8),
    /// A field's value replaced by this JSON.
    Swap(Index, String),
}

fn odd_json() -> impl Strategy<Value = String> {
    let odd = ["null", "-1", "1e999", "18446744073709551615", r#""\ud83d""#, "{}", "[[]]", "true"];
    prop_oneof![
        prop::sample::select(odd.to_vec()).prop_map(str::to_owned),
        (100..5000_usize).prop_map(|depth| "[".repeat(depth) + &"]".repeat(depth)),
        (100..500_usize).prop_map(|depth| r#"{"content":["#.repeat(depth) + &"]}".repeat(depth)),
    ]
}

pub(crate) fn damage() -> impl Strategy<Value = Damage> {
    prop_oneof![
        6 => Just(Damage::None),
        1 => Just(Damage::Drop),
        1 => Just(Damage::Repeat),
        1 => any::<Index>().prop_map(Damage::Cut),
        1 => any::<Index>().prop_map(Damage::Split),
        1 => any::<(Index, u8)>().prop_map(|(at, byte)| Damage::Flip(at, byte)),
        3 => (any::<Index>(), odd_json()).prop_map(|(at, json)| Damage::Swap(at, json)),
    ]
}

/// What must change nothing: a line that is not understood, and a field of that kind.
pub(crate) fn noise() -> impl Strategy<Value = (String, String)> {
    let line = prop_oneof![
        "[^\n]{0,40}",
        odd_json(),
        odd_json().prop_map(|json| format!(r#"{{"type":"novelty","message":{json}}}"#)),
    ];
    (line, odd_json())
}

/// The lines, each behind a line of noise, with an unknown field and a CRLF.
pub(crate) fn with_noise(lines: &[Value], noise: &[(String, String)]) -> Vec<u8> {
    let noisy = lines.iter().zip(noise.iter().cycle()).map(|(line, (before, field))| {
        format!("{before}\n{{\"novelty\":{field},{}\r\n", &line.to_string()[1..])
    });
    noisy.collect::<String>().into_bytes()
}

pub(crate) fn damaged(lines: &[Value], damage: &[Damage]) -> Vec<u8> {
    let mut all = Vec::new();
    for (line, damage) in lines.iter().zip(damage.iter().cycle()) {
        let mut bytes = line.to_string().into_bytes();
        let length = bytes.len();
        match damage {
            Damage::None => {}
            Damage::Drop => continue,
            Damage::Repeat => bytes = [&bytes[..], b"\n", &bytes].concat(),
            Damage::Cut(at) => bytes.truncate(at.index(length)),
            Damage::Split(at) => bytes.insert(at.index(length), b'\n'),
            Damage::Flip(at, byte) => bytes[at.index(length)] = *byte,
            Damage::Swap(at, json) => {
                let (mut line, mut fields) = (line.clone(), Vec::new());
                pointers(&line, "", &mut fields);
                *line.pointer_mut(at.get::<String>(&fields)).unwrap() = "SWAP".into();
                bytes = line.to_string().replace(r#""SWAP""#, json).into_bytes();
            }
        }
        all.extend(bytes);
        all.push(b'\n');
    }
    all
}

fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value));
    let items = value.as_array().into_iter().flatten().enumerate();
    for (key, value) in fields.chain(items.map(|(index, value)| (index.to_string(), value))) {
        all.push(format!("{at}/{key}"));
        pointers(value, &format!("{at}/{key}"), all);
    }
}
