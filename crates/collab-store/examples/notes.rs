//! Appends a note to a stream and prints all the notes: `notes ADDRESS [TEXT]`.

use collab_core::store::{Commit, Cursor, StreamName};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let address = arguments.next().ok_or("usage: notes PATH|postgres://… [TEXT]")?;
    let store = collab_store::open(&address).await?;

    let mut cursor = Cursor::after(StreamName::new("notes", "all"), 0);
    while !cursor.is_at_end() {
        for record in cursor.next_page(&*store).await? {
            println!("{} {}", record.position(), String::from_utf8_lossy(record.bytes()));
        }
    }
    if let Some(text) = arguments.next() {
        // Refused if another process has appended since we read.
        let mut commit = Commit::new();
        commit.stream(cursor.stream(), cursor.head()).push(text.as_str());
        commit.apply(&*store).await?;
        println!("{} {text}", cursor.position() + 1);
    }
    Ok(())
}
