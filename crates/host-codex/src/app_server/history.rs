//! Reading lists to their end.

use super::{
    Client, Error,
    protocol::{ListModels, ListTurns, Model, Page, Turn},
};

/// The server silently caps a page at this.
const LARGEST_PAGE: u32 = 100;

/// A thread's recorded turns, newest first, fetched a page at a time.
///
/// It is history only, and says nothing about a live turn: see [`Turn::has_ended`]. After a kill it
/// can lag behind the thread's file until the thread is resumed.
#[derive(Debug)]
pub struct History {
    client: Client,
    /// None after the last page.
    request: Option<ListTurns>,
    page: std::vec::IntoIter<Turn>,
}

impl History {
    /// The next older turn, with all its items.
    pub async fn next(&mut self) -> Result<Option<Turn>, Error> {
        loop {
            if let Some(turn) = self.page.next() {
                return Ok(Some(turn));
            }
            let Some(request) = &mut self.request else { return Ok(None) };
            match self.client.request(request.clone()).await {
                Ok(Page { data, next_cursor }) => {
                    check_progress(request.cursor.as_ref(), next_cursor.as_ref())?;
                    // The wanted turn is mostly the newest, and turns can be large: start small.
                    request.limit = (request.limit * 2).min(LARGEST_PAGE);
                    request.cursor = next_cursor;
                    self.request.take_if(|request| request.cursor.is_none());
                    self.page = data.into_iter();
                }
                Err(Error::Oversized(_)) if request.limit > 1 => request.limit = 1,
                Err(error) if error.says("not materialized yet") => self.request = None,
                Err(error) => return Err(error),
            }
        }
    }

    /// Reads on until the turn with this id.
    pub async fn find(&mut self, id: &str) -> Result<Option<Turn>, Error> {
        while let Some(turn) = self.next().await? {
            if turn.id == id {
                return Ok(Some(turn));
            }
        }
        Ok(None)
    }
}

impl Client {
    /// The recorded turns of any thread, owned or not.
    pub fn history(&self, thread: &str) -> History {
        let request = Some(ListTurns::new(thread, 1));
        History { client: self.clone(), request, page: Vec::new().into_iter() }
    }

    /// All the models in the server's catalogue, which a custom provider may not serve.
    pub async fn models(&self) -> Result<Vec<Model>, Error> {
        let (mut models, mut request) = (Vec::new(), ListModels::default());
        loop {
            let Page { data, next_cursor } = self.request(request.clone()).await?;
            check_progress(request.cursor.as_ref(), next_cursor.as_ref())?;
            models.extend(data);
            if next_cursor.is_none() {
                return Ok(models);
            }
            request.cursor = next_cursor;
        }
    }
}

fn check_progress(cursor: Option<&String>, next: Option<&String>) -> Result<(), Error> {
    if next.is_some() && next == cursor {
        return Err(Error::Protocol("codex gave the same page of a list twice".to_owned()));
    }
    Ok(())
}
