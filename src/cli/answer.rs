//! `collab answer`.

use collab_api::{Reply, ReviewAnswer};
use collab_core::{Code, Error};

use super::{
    Context, Exit,
    args::{AnswerArgs, Verdict},
};

pub(super) async fn answer(context: &mut Context, args: AnswerArgs) -> Result<Exit, Error> {
    let input = args.input.as_deref().map(serde_json::from_str).transpose().map_err(|error| {
        Error::caused(Code::InvalidArgument, "--input is not a JSON object", error)
    })?;
    let decision = match args.verdict {
        Verdict::Accept => collab_api::AnswerDecision::Accept,
        Verdict::AcceptSession => collab_api::AnswerDecision::AcceptSession,
        Verdict::Decline => collab_api::AnswerDecision::Decline,
        Verdict::Cancel => collab_api::AnswerDecision::Cancel,
    };
    let (api, session) = context.find(&args.session).await?;
    let reply = api
        .answer(session, &args.review, ReviewAnswer { decision, input, text: args.text })
        .await?;
    let (words, exit) = match reply {
        Reply::Replied { .. } => ("answered", Exit::Done),
        Reply::Answered { answered, .. } => match (answered.duplicate, answered.delivered) {
            (false, true) => ("delivered", Exit::Done),
            (true, true) => ("already delivered", Exit::Done),
            (_, false) => (
                "decided, but not known to have reached the host; it will not be sent again",
                Exit::Unproven,
            ),
        },
    };
    context.console.result(reply, || words.to_owned()).await.map(|()| exit)
}
