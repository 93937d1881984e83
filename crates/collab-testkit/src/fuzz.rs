//! Feeding a reader damaged copies of good input.

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use fastrand::Rng;

const QUICK_RUNS: u64 = 2_000;

/// What tends to break readers of JSON, TOML and shell.
const PIECES: &str = "null true -1 0 1e999 18446744073709551615 9223372036854775807 4294967295 nan inf \
    {} [] [[]] \"\" '' \"\\ud83d\" \\u0000 \0 \r\n \n \t \u{feff} \u{202e} é 🦀 \" ' ''' \\ ` $( ${ ) ( } { ] [ \
    , : = ; | & < > << # * ** .. ../ / ~ @ - \"9999999999h\" \"-1s\"";

/// Calls `read` with mutations of the samples. It fails, and prints the input, if `read` panics.
///
/// It makes 2,000 calls, always the same. With `FUZZ_SECONDS` set it goes on for that long.
pub fn fuzz(samples: &[impl AsRef<[u8]>], mut read: impl FnMut(&[u8])) {
    let seconds =
        env::var("FUZZ_SECONDS").map_or(0, |text| text.parse().expect("a number of seconds"));
    let (end, pieces) =
        (Instant::now() + Duration::from_secs(seconds), Vec::from_iter(PIECES.split(' ')));
    let mut runs = 0;
    while runs < QUICK_RUNS || Instant::now() < end {
        let mut random = Rng::with_seed(runs);
        let mut input = samples[random.usize(..samples.len())].as_ref().to_vec();
        for _ in 0..random.usize(1..5) {
            let other = samples[random.usize(..samples.len())].as_ref();
            mutate(&mut random, &mut input, other, &pieces);
        }
        let survived = catch_unwind(AssertUnwindSafe(|| read(&input))).is_ok();
        assert!(survived, "input {runs} breaks the reader: {:?}", String::from_utf8_lossy(&input));
        runs += 1;
    }
    println!("{runs} inputs were read");
}

fn mutate(random: &mut Rng, input: &mut Vec<u8>, other: &[u8], pieces: &[&str]) {
    let place = span(random, input);
    let replacement = match random.usize(..8) {
        0 => Vec::new(),
        1 => vec![random.u8(..)],
        2 => input[place.clone()].repeat([2, 3, 200][random.usize(..3)]),
        3 | 4 => other[span(random, other)].to_vec(),
        _ => pieces[random.usize(..pieces.len())].into(),
    };
    input.splice(place, replacement);
}

/// Most often a whole word, value or line, so that what is left can still be parsed.
fn span(random: &mut Rng, text: &[u8]) -> std::ops::Range<usize> {
    let at = random.usize(..=text.len());
    let ends: &[u8] = [&b"\n"[..], b"\n :=,{}[]", b"\n :=,{}[]", b"\"'\n"][random.usize(..4)];
    if random.usize(..6) == 0 {
        return at..text.len().min(at + random.usize(..4));
    }
    let start = text[..at].iter().rposition(|byte| ends.contains(byte)).map_or(0, |end| end + 1);
    start..text[at..].iter().position(|byte| ends.contains(byte)).map_or(text.len(), |end| at + end)
}
