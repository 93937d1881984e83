//! Replaying the streams of tasks from their start.

use std::sync::Arc;

use super::{
    Board, Evidence, Record,
    board::Held,
    evidence::AGAIN,
    replica::{Fold, decode, encode},
};
use crate::{
    Error,
    store::{Cursor, Store, StoreError, StreamName, StreamState},
};

/// Checks a whole stream that belongs to tasks, and gives its length; `None` for any other stream.
///
/// Beyond the chain, it checks that each record of a task or of the board can follow those before
/// it, that each checkpoint equals their fold, and that evidence has the digest that names it.
pub async fn verify(store: &Arc<dyn Store>, stream: &StreamName) -> Result<Option<u64>, Error> {
    let misnamed = || StoreError::damaged(stream, 1, "its name is not an id");
    Ok(Some(match stream.kind() {
        "task" => {
            let id = stream.id().parse().map_err(|_| misnamed())?;
            replay(&**store, stream, Record::new(id)).await?
        }
        "evidence" => {
            let digest = stream.id().trim_end_matches(AGAIN).parse().map_err(|_| misnamed())?;
            if store.state(stream).await? == StreamState::Removed {
                return Err(StoreError::Removed(stream.clone()).into());
            }
            Evidence::new(store.clone()).get(digest).await.map(|_| 1)?
        }
        _ if *stream == Board::stream() => replay(&**store, stream, Held::default()).await?,
        _ => return Ok(None),
    }))
}

async fn replay<S: Fold>(
    store: &dyn Store,
    stream: &StreamName,
    mut state: S,
) -> Result<u64, Error> {
    let mut cursor = Cursor::after(stream.clone(), 0);
    while !cursor.is_at_end() {
        for record in cursor.next_page(store).await? {
            let folded = if !record.is_checkpoint() {
                state.fold(&decode(stream, &record)?)
            } else if encode(&decode::<S>(stream, &record)?)? == encode(&state)? {
                Ok(())
            } else {
                Err("the checkpoint is not the fold of the records before it".into())
            };
            folded.map_err(|problem| StoreError::damaged(stream, record.position(), problem))?;
        }
    }
    Ok(cursor.position())
}
