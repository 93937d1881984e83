//! Watching one stream of a PostgreSQL store.

use collab_core::store::{StoreError, StreamName, StreamState};
use tokio::sync::watch;

use super::read::Reader;
use crate::watches::Probe;

pub(super) struct NotifyProbe {
    reader: Reader,
    stream: StreamName,
    notices: Option<watch::Receiver<()>>,
}

impl NotifyProbe {
    pub(super) fn new(reader: Reader, stream: StreamName) -> Self {
        Self { reader, stream, notices: None }
    }
}

impl Probe for NotifyProbe {
    async fn look(&mut self) -> Result<StreamState, StoreError> {
        let (Reader { link, patience }, stream) = (&self.reader, &self.stream);
        let notices = link.persist(*patience, |it| async move { it.listen(stream).await });
        self.notices = Some(notices.await?);
        self.reader.state(stream).await
    }

    /// Also returns when the connection is lost, so that `look` listens on the next.
    async fn wait(&mut self) {
        if let Some(notices) = &mut self.notices {
            let _ = notices.changed().await;
        }
    }
}
