//! Putting reviews to the person at the terminal.

use std::{collections::VecDeque, future::pending};

use collab_core::{Error, ReviewId};
use harness_session::{Choice, Decision, Question, Review, ReviewKind, Session};
use nix::sys::termios::{FlushArg, tcflush};
use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use super::{console::Console, describe, text};

const KEYS: [(Choice, &str); 6] = [
    (Choice::Accept, "[y]es"),
    (Choice::AcceptForSession, "[a]lways"),
    (Choice::AcceptEdited, "[e]dit NEW_INPUT_AS_JSON"),
    (Choice::Answers, "a JSON object"),
    (Choice::Decline, "[n]o [REASON]"),
    (Choice::Cancel, "[c]ancel the turn"),
];

pub(super) struct Asker {
    session: Session,
    /// The first is the one being asked.
    waiting: VecDeque<Review>,
    /// The answers so far to its questions.
    answers: Map<String, Value>,
    /// None once it has ended.
    keyboard: Option<Lines<BufReader<Stdin>>>,
}

impl Asker {
    pub(super) fn new(session: Session) -> Self {
        let keyboard = Some(BufReader::new(tokio::io::stdin()).lines());
        Self { session, waiting: VecDeque::new(), answers: Map::new(), keyboard }
    }

    /// Turns to another session, unless a review of this one is being asked.
    pub(super) fn turn_to(&mut self, session: Session) {
        if !self.is_asking() {
            self.session = session;
        }
    }

    pub(super) fn is_asking(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Asks about a review, or says how to answer it. One that is settled already is only mentioned.
    pub(super) async fn offer(
        &mut self,
        console: &mut Console,
        review: Review,
    ) -> Result<(), Error> {
        if !self.session.status().await?.reviews.iter().any(|pending| pending.id == review.id) {
            return console
                .note(&format!("· review: {}", text::brief(&review.subject.summary)))
                .await;
        }
        if !console.is_interactive() || self.keyboard.is_none() {
            return console.note(&describe::waiting_review(self.session.id(), &review)).await;
        }
        self.waiting.push_back(review);
        if self.waiting.len() == 1 { self.present(console).await } else { Ok(()) }
    }

    /// Stops asking about a review that was decided elsewhere or withdrawn.
    pub(super) async fn settled(
        &mut self,
        console: &mut Console,
        review: ReviewId,
    ) -> Result<(), Error> {
        let was_asked = self.waiting.front().is_some_and(|asked| asked.id == review);
        self.waiting.retain(|waiting| waiting.id != review);
        if was_asked {
            console.note("\n(no longer waiting)").await?;
            self.present(console).await?;
        }
        Ok(())
    }

    /// The next line typed while a review is being asked; none if the input has ended. Cancel-safe.
    pub(super) async fn typed(&mut self) -> Option<String> {
        match &mut self.keyboard {
            Some(keyboard) if !self.waiting.is_empty() => keyboard.next_line().await.ok().flatten(),
            _ => pending().await,
        }
    }

    pub(super) async fn reply(
        &mut self,
        console: &mut Console,
        typed: Option<String>,
    ) -> Result<(), Error> {
        let Some(typed) = typed else {
            self.keyboard = None;
            while let Some(review) = self.waiting.pop_front() {
                console
                    .note(&format!("\n{}", describe::waiting_review(self.session.id(), &review)))
                    .await?;
            }
            return Ok(());
        };
        let Some(review) = self.waiting.front().cloned() else { return Ok(()) };
        let Some(decision) = self.understand(&review, typed.trim()) else {
            if review.subject.kind != ReviewKind::Question {
                console.note("type one of the letters in brackets, then Enter").await?;
            }
            return self.prompt(console).await;
        };
        match self.session.answer(&review, decision).await {
            Ok(_) => drop(self.waiting.pop_front()),
            // A review that is gone leaves the queue when the journal says so.
            Err(error) => console.error(&error).await?,
        }
        self.present(console).await
    }

    fn understand(&mut self, review: &Review, typed: &str) -> Option<Decision> {
        if let Some(question) = self.next_question(review) {
            if typed == "-" {
                return Some(Decision::Decline(None));
            }
            self.answers.insert(question.id.clone(), answer_to(question, typed)?);
            return self
                .next_question(review)
                .is_none()
                .then(|| Decision::Answers(self.answers.clone()));
        }
        if typed.starts_with('{') {
            return serde_json::from_str(typed).ok().map(Decision::Answers);
        }
        let (key, rest) =
            typed.split_once(' ').map_or((typed, ""), |(key, rest)| (key, rest.trim()));
        match (key.to_lowercase().as_str(), rest) {
            ("y" | "yes", "") => Some(Decision::Accept),
            ("a" | "always", "") => Some(Decision::AcceptForSession),
            ("e" | "edit", input) => serde_json::from_str(input).ok().map(Decision::AcceptEdited),
            ("n" | "no", reason) => {
                Some(Decision::Decline(Some(reason.to_owned()).filter(|reason| !reason.is_empty())))
            }
            ("c" | "cancel", "") => Some(Decision::Cancel),
            _ => None,
        }
    }

    fn next_question<'a>(&self, review: &'a Review) -> Option<&'a Question> {
        let questions =
            review.subject.questions.iter().filter(|_| review.subject.kind == ReviewKind::Question);
        questions.into_iter().find(|question| !self.answers.contains_key(&question.id))
    }

    async fn present(&mut self, console: &mut Console) -> Result<(), Error> {
        self.answers.clear();
        let Some(review) = self.waiting.front() else { return Ok(()) };
        // What was typed before the review appeared is no answer to it.
        let _ = tcflush(std::io::stdin(), FlushArg::TCIFLUSH);
        console.note(&describe::review(review)).await?;
        self.prompt(console).await
    }

    async fn prompt(&mut self, console: &mut Console) -> Result<(), Error> {
        let Some(review) = self.waiting.front() else { return Ok(()) };
        if let Some(question) = self.next_question(review) {
            let how = if question.multiple { "numbers with commas" } else { "a number" };
            return console
                .prompt(&format!(
                    "{} ({how}, your own words, or - to decline) ",
                    text::brief(&question.text)
                ))
                .await;
        }
        let offered = KEYS.iter().filter(|(choice, _)| review.subject.choices.contains(choice));
        console
            .prompt(&format!("{}? ", offered.map(|(_, key)| *key).collect::<Vec<_>>().join(", ")))
            .await
    }
}

fn answer_to(question: &Question, typed: &str) -> Option<Value> {
    let label = |number: &str| {
        Some(
            question
                .options
                .get(number.trim().parse::<usize>().ok()?.checked_sub(1)?)?
                .label
                .clone(),
        )
    };
    match typed.split(',').map(label).collect::<Option<Vec<_>>>() {
        _ if typed.is_empty() => None,
        Some(labels) if question.multiple => Some(labels.into()),
        Some(mut labels) => labels.pop().filter(|_| labels.is_empty()).map(Value::from),
        None => Some(typed.into()),
    }
}
