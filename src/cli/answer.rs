//! `collab answer`.

use collab_core::{Code, Error, ReviewId};
use harness_session::{Decision, Event, Review, Session, Subject};
use serde_json::{Map, Value};

use super::{
    Context, Exit,
    args::{AnswerArgs, Verdict},
    line::Line,
};

pub(super) async fn answer(context: &mut Context, args: AnswerArgs) -> Result<Exit, Error> {
    let session = context.stores.attach(&args.session).await?;
    let (store, id) = context.stores.find(&args.session).await?;
    let plans = super::task::runner(context, store)?;
    plans.require_outsider_of(id).await?;
    if let Some(question) = plans.question_of(id).await?.filter(|it| fits(it.id, &args.review)) {
        let text = match (args.verdict, &args.text) {
            (Verdict::Accept, Some(text)) => text,
            (Verdict::Decline, why) => {
                why.as_deref().unwrap_or("I will not answer this. Decide for yourself.")
            }
            _ => {
                return Err(Error::new(
                    Code::InvalidArgument,
                    "answer a question with accept --text, or decline",
                ));
            }
        };
        plans.answer(id, text).await?;
        let line = Line::Replied { session: id, review: question.id };
        return context.console.result(line, || "answered".to_owned()).await.map(|()| Exit::Done);
    }
    let review = find(&session, &args.review).await?;
    let answered = session.answer(&review, decision(&args, &review.subject)?).await?;
    let words = || match (answered.duplicate, answered.delivered) {
        (false, true) => "delivered",
        (true, true) => "already delivered",
        (_, false) => "decided, but not known to have reached the host; it will not be sent again",
    };
    let line = Line::Answered { session: session.id(), review: review.id, answered };
    context.console.result(line, || words().to_owned()).await?;
    Ok(if answered.delivered { Exit::Done } else { Exit::Unproven })
}

fn fits(id: ReviewId, prefix: &str) -> bool {
    let wanted = prefix.trim().to_lowercase();
    !wanted.is_empty() && id.to_string().starts_with(&wanted)
}

/// A waiting review, or else a settled one, so that a repeated answer is read as the first was.
async fn find(session: &Session, prefix: &str) -> Result<Review, Error> {
    /// Searched first, so that the usual repeat does not read the whole journal.
    const RECENT_RECORDS: u64 = 1024;

    let status = session.status().await?;
    let mut found: Vec<_> =
        status.reviews.into_iter().filter(|review| fits(review.id, prefix)).collect();
    for after in [status.last_seq.saturating_sub(RECENT_RECORDS), 0] {
        if !found.is_empty() {
            break;
        }
        let mut events = session.events(after);
        while let Some(entry) = events.next().await? {
            if let Event::ReviewRequested(review) = entry.event
                && fits(review.id, prefix)
            {
                found.push(*review);
            }
        }
    }
    match found.pop() {
        Some(review) if found.is_empty() => Ok(review),
        Some(_) => Err(Error::new(
            Code::AmbiguousId,
            format!("{prefix:?} fits several reviews; give more of the id"),
        )),
        None => Err(Error::new(
            Code::StaleReview,
            format!("no review {prefix:?} is waiting in this session"),
        )),
    }
}

fn decision(args: &AnswerArgs, subject: &Subject) -> Result<Decision, Error> {
    let invalid = |message: &str| Error::new(Code::InvalidArgument, message);
    let parse = |input: &String| serde_json::from_str::<Map<String, Value>>(input);
    let input = args
        .input
        .as_ref()
        .map(parse)
        .transpose()
        .map_err(|error| invalid(&format!("--input is not a JSON object: {error}")))?;
    Ok(match (args.verdict, input, args.text.clone()) {
        (Verdict::Accept, None, None) => Decision::Accept,
        (Verdict::Accept, Some(answers), _) if subject.is_question() => Decision::Answers(answers),
        (Verdict::Accept, Some(input), _) => Decision::AcceptEdited(input),
        (Verdict::Accept, None, Some(text)) => match &subject.questions[..] {
            [only] => Decision::Answers(Map::from_iter([(only.id.clone(), text.into())])),
            _ => {
                return Err(invalid(
                    "accept --text answers a review with exactly one question; for others use --input",
                ));
            }
        },
        (Verdict::AcceptSession, None, None) => Decision::AcceptForSession,
        (Verdict::Decline, None, reason) => Decision::Decline(reason),
        (Verdict::Cancel, None, None) => Decision::Cancel,
        _ => return Err(invalid("--input goes with accept, and --text with accept or decline")),
    })
}
