//! Sessions' names. Each has a stream, whose last record is the id of the session that has it.

use collab_core::{
    Code, Error, SessionId,
    store::{Commit, Cursor, Head, Store, StreamName, StreamState},
};

/// The name for the newest session in a directory.
pub(crate) const LAST: &str = "last";
const MAX_BYTES: usize = 64;

fn stream(name: &str) -> Option<StreamName> {
    let name = name.trim().to_lowercase();
    let is_plain = name.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it));
    let is_fit = is_plain
        && name.starts_with(char::is_alphanumeric)
        && name.len() <= MAX_BYTES
        && name != LAST;
    is_fit.then(|| StreamName::new("name", name))
}

/// The session that has this name, in either letter case, unless it was removed.
pub(crate) async fn look_up(
    store: &dyn Store,
    name: &str,
) -> Result<(Option<SessionId>, Head), Error> {
    let Some(stream) = stream(name) else { return Ok((None, Head::EMPTY)) };
    let last = Cursor::at_checkpoint(store, stream).await?.next_page(store).await?.pop();
    let Some(last) = last else { return Ok((None, Head::EMPTY)) };
    let Ok(session) = String::from_utf8_lossy(last.bytes()).parse() else {
        return Ok((None, last.head()));
    };
    let is_live = matches!(store.state(&super::stream(session)).await?, StreamState::Live { .. });
    Ok((is_live.then_some(session), last.head()))
}

pub(crate) async fn give(
    store: &dyn Store,
    commit: &mut Commit,
    name: &str,
    session: SessionId,
) -> Result<(), Error> {
    let Some(stream) = stream(name) else {
        let message = format!(
            "a name has up to {MAX_BYTES} letters, digits, `-`, `_` and `.`, starts with neither of these signs, and is not {LAST:?}"
        );
        return Err(Error::new(Code::InvalidArgument, message));
    };
    match look_up(store, name).await? {
        (Some(other), _) => Err(Error::new(
            Code::KeyConflict,
            format!("session {other} is named {name:?}; remove it, or choose another name"),
        )),
        (None, head) => {
            commit.stream(&stream, head).push_checkpoint(session.to_string().into_bytes());
            Ok(())
        }
    }
}
