//! Kills at random times, from before the host starts to after its turn has ended.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use harness_collab::{Class, Code, Decision, Digest, Error, Event, Outcome, Session, Settings};

use crate::{
    Case, HOSTS,
    trial::{Job, Trial, VICTIMS},
};

const KILLS_PER_SESSION: u64 = 10;

static TALLY: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

pub(crate) fn cases(kills: u64, first_seed: u64) -> Vec<Case> {
    let case = |seed| {
        (
            format!("at random: cargo xtask kills --random {KILLS_PER_SESSION} --seed {seed}"),
            session(seed).boxed_local(),
        )
    };
    (first_seed..).take(kills.div_ceil(KILLS_PER_SESSION) as usize).map(case).collect()
}

pub(crate) fn print_tally() {
    for (result, count) in TALLY.lock().unwrap().iter() {
        println!("{count:>6} random kills: {result}");
    }
}

/// The seed fixes host, victims and delays. What the processes have done by then is up to the machine.
fn draw(seed: u64, round: u64) -> (usize, f64) {
    let bytes = *Digest::of(format!("{seed}/{round}")).as_bytes();
    (usize::from(bytes[0]), f64::from(u16::from_be_bytes([bytes[1], bytes[2]])) / 65536.0)
}

async fn session(seed: u64) {
    let host = HOSTS[seed as usize % HOSTS.len()];
    let mut trial = Trial::new(host).await;
    // How long an undisturbed turn takes, host start and stop included. A first guess, then measured.
    let mut span = Duration::from_millis(600);
    let mut kills = 0;
    for round in 1.. {
        let (pick, fraction) = draw(seed, round);
        let (victim, job) = (VICTIMS[pick % VICTIMS.len()], Job::command(round, "true"));
        let began = Instant::now();
        let work = async {
            let result = supervise(&trial.session, &job).await;
            trial.session.wound_down().await.ok();
            (result, began.elapsed())
        };
        let killer = async {
            tokio::time::sleep(span.mul_f64(fraction)).await;
            Trial::kill(&trial.find(victim).await)
        };
        let ((result, took), hit) = tokio::join!(work, killer);
        let result = match result {
            Ok((outcome, recovered)) => {
                trial.judge(&job, &outcome);
                if outcome.is_completed() && !recovered {
                    span = (span + took) / 2;
                }
                format!("{}{}", outcome.ending, if recovered { ", by recovery" } else { "" })
            }
            // The host died before the prompt was journaled.
            Err(error) => {
                assert!(hit && error.code() == Code::HostExited, "round {round}: {error:?}");
                assert_eq!(trial.sends(&job), 0);
                "refused, and never sent".to_owned()
            }
        };
        trial.stop().await;
        if hit {
            *TALLY.lock().unwrap().entry(format!("{host} {result}")).or_default() += 1;
            kills += 1;
        }
        if kills == KILLS_PER_SESSION {
            trial.say("last", Settings::new()).await;
            let repeated = (1..=round)
                .map(|round| Job::command(round, "true"))
                .find(|job| trial.sends(job) > 1 || trial.runs(job) > 1);
            assert!(repeated.is_none());
            return trial.finish().await;
        }
    }
}

/// Sends the job and accepts its review, as a supervisor would. Also says whether recovery ended it.
async fn supervise(session: &Session, job: &Job) -> Result<(Outcome, bool), Error> {
    let mut turn = session.send(job.prompt.as_str()).await?;
    while let Some(event) = turn.next().await {
        match event {
            Event::ReviewRequested(review) => {
                let refusal = session.answer(&review, Decision::Accept).await.err();
                assert!(
                    refusal.as_ref().is_none_or(|error| error.class() == Class::Invalid),
                    "{refusal:?}"
                );
            }
            Event::TurnEnded { outcome, recovered, .. } => return Ok((*outcome, recovered)),
            _ => {}
        }
    }
    panic!("the turn's end is unknown: {:?}", turn.outcome().await);
}
