//! Many commits as one call of `collab.commit`.

use std::collections::HashSet;

use collab_core::store::{Commit, Head, StoreError, StreamName};
use tokio_postgres::Row;

use super::{connection::Connection, fault::Fault, schema};
use crate::row::{headless, overgrown, signed};

const SQL: &str = "SELECT * FROM collab.commit(collab.writer($1), $2, $3, $4, $5, $6, $7, $8, $9, $10, \
    $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23)";

/// A batch takes no more commits once it has this many bytes.
const FULL: usize = 1024 * 1024;

/// How many of the commits, from the first, can go together. The server judges them all against
/// the same state, so none may depend on another's outcome.
pub(super) fn independent<'a>(commits: impl Iterator<Item = &'a Commit>) -> usize {
    let (mut streams, mut keys, mut released) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut size = 0;
    let joins = |commit: &&'a Commit| {
        let joins = size < FULL
            && commit.fences().iter().all(|lease| !released.contains(lease.name()))
            && commit.appends().iter().all(|append| streams.insert(append.name()))
            && commit.keys().iter().all(|(key, _)| !keys.contains(key));
        keys.extend(commit.keys().iter().map(|(key, _)| key));
        released.extend(commit.releases().iter().map(|lease| lease.name()));
        size += commit.size();
        joins
    };
    commits.take_while(joins).count()
}

/// Each commit's outcome.
pub(super) async fn send(
    connection: &Connection,
    commits: &[&Commit],
) -> Result<Vec<Result<(), StoreError>>, Fault> {
    if let [commit] = commits
        && append(connection, commit).await?
    {
        return Ok(vec![Ok(())]);
    }
    let (mut fences, mut appends, mut records, mut keys) = (vec![], vec![], vec![], vec![]);
    for (number, commit) in (0_i32..).zip(commits) {
        fences.extend(
            commit.fences().iter().map(|it| (number, (it, commit.releases().contains(it)))),
        );
        keys.extend(commit.keys().iter().map(|key| (number, key)));
        for append in commit.appends() {
            appends.push((number, append));
            records.extend(append.records().iter().map(|record| (number, (append.name(), record))));
        }
    }
    let digest = |head: Head| head.digest().as_bytes().to_vec();
    let refusals = connection
        .query(
            SQL,
            &[
                &schema::program(),
                &numbers(&fences),
                &column(&fences, |(lease, _)| lease.name().as_str()),
                &column(&fences, |(lease, _)| signed(lease.fence())),
                &column(&fences, |(_, releases)| releases),
                &numbers(&appends),
                &column(&appends, |append| append.name().as_str()),
                &column(&appends, |append| signed(append.expected().position())),
                &column(&appends, |append| digest(append.expected())),
                &column(&appends, |append| signed(append.head().position())),
                &column(&appends, |append| digest(append.head())),
                &column(&appends, |append| append.checkpoint().map_or(0, signed)),
                &column(&appends, |append| append.removes()),
                &numbers(&records),
                &column(&records, |(stream, _)| stream.as_str()),
                &column(&records, |(_, record)| signed(record.position())),
                &column(&records, |(_, record)| digest(record.head())),
                &column(&records, |(_, record)| record.previous().as_bytes().to_vec()),
                &column(&records, |(_, record)| record.is_checkpoint()),
                &column(&records, |(_, record)| record.bytes()),
                &numbers(&keys),
                &column(&keys, |(key, _)| key.as_str()),
                &column(&keys, |(_, value)| value.as_str()),
            ],
        )
        .await?;

    let mut outcomes = vec![Ok(()); commits.len()];
    // Backwards, so that a commit is left with its first refusal.
    for row in refusals.iter().rev() {
        let (index, error) = refusal(row, commits).ok_or_else(malformed)?;
        outcomes[index] = Err(error);
    }
    Ok(outcomes)
}

/// Tries the short way that serves a worker's usual commit. False says that nothing was written.
async fn append(connection: &Connection, commit: &Commit) -> Result<bool, Fault> {
    const SQL: &str = "SELECT collab.append(collab.writer($1), $2, $3, $4, $5, $6, $7)";
    let ([lease], [append], [], []) =
        (commit.fences(), commit.appends(), commit.keys(), commit.releases())
    else {
        return Ok(false);
    };
    let [record] = append.records() else { return Ok(false) };
    if lease.name() != append.name()
        || append.removes()
        || record.is_checkpoint()
        || record.position() == 1
    {
        return Ok(false);
    }
    let (before, after) = (append.expected().digest(), append.head().digest());
    let rows = connection
        .query(
            SQL,
            &[
                &schema::program(),
                &append.name().as_str(),
                &signed(lease.fence()),
                &signed(record.position()),
                &&before.as_bytes()[..],
                &&after.as_bytes()[..],
                &record.bytes(),
            ],
        )
        .await?;
    let answer = rows.first().and_then(|row| row.try_get(0).ok());
    answer.ok_or_else(malformed)
}

fn malformed() -> Fault {
    Fault::Lost("the server's answer is malformed".into())
}

fn numbers<R>(rows: &[(i32, R)]) -> Vec<i32> {
    rows.iter().map(|(number, _)| *number).collect()
}

fn column<R: Copy, T>(rows: &[(i32, R)], value: impl Fn(R) -> T) -> Vec<T> {
    rows.iter().map(|&(_, row)| value(row)).collect()
}

fn refusal(row: &Row, commits: &[&Commit]) -> Option<(usize, StoreError)> {
    let index = usize::try_from(row.try_get::<_, i32>(0).ok()?).ok()?;
    let (appends, subject) = (commits.get(index)?.appends(), row.try_get(2).ok()?);
    let name = StreamName::from_stored(subject);
    let error = match row.try_get(1).ok()? {
        "lease_lost" => StoreError::LeaseLost(name),
        "removed" => StoreError::Removed(name),
        "conflict" => StoreError::Conflict(name),
        "headless" => headless(&name),
        "overgrown" => overgrown(&name, appends.iter().find(|it| *it.name() == name)?.expected()),
        "key_taken" => StoreError::KeyTaken(subject.to_owned()),
        _ => return None,
    };
    Some((index, error))
}
