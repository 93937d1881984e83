//! Three-way merges that need no checkout, and finding the conflict markers that people leave.

use std::{ffi::OsString, path::Path};

use crate::{
    Repository, Result,
    call::{self, Call, fields},
    files,
    repository::Point,
};

const DEFAULT_MARKER_SIZE: usize = 7;
/// Lists the files in which a line like a marker comes or goes.
const SUSPECTS: &str =
    "diff-tree -r -z -M --text --name-only --diff-filter=d -G^(<{7,}|>{7,})[[:space:]]";

pub(crate) struct Merged {
    /// With conflict markers in its files, if there are conflicts.
    pub tree: String,
    /// Absent if the merge is clean. A conflict between folders may name no file.
    pub conflicts: Option<Vec<String>>,
}

impl Repository {
    /// Merges `commit` onto `tip`. With a `base`, exactly the change from it is merged, even if the
    /// target's history was rewritten since.
    pub(crate) async fn merge(
        &self,
        git: &Call,
        tip: &Point,
        commit: &str,
        base: Option<&str>,
    ) -> Result<Merged> {
        let merge = git.to("merge-tree --write-tree -z --name-only --no-messages");
        let merge = match base {
            None => merge.arg(&tip.commit),
            Some(base) if self.is_at_least((2, 40)) => {
                merge.args(["--merge-base", base, &tip.commit])
            }
            Some(base) => merge.arg(self.private_commit(&tip.tree, &[base], "The tip\n").await?),
        };
        let merge = merge.arg(commit);
        let captured = merge.capture().await?;
        let mut fields = fields(captured.stdout());
        // A bad argument also gives exit code 1, but no tree.
        match (captured.exit().and_then(|exit| exit.code()), fields.next()) {
            (Some(code @ (0 | 1)), Some(tree)) => Ok(Merged {
                tree: call::line(tree),
                conflicts: (code == 1).then(|| files::names(fields.map(files::path))),
            }),
            _ => Err(merge.failure(&captured)),
        }
    }

    /// Whether [`marked`](Self::marked) may find something in any step of a chain of commits.
    pub(crate) async fn may_be_marked(&self, chain: &[&str]) -> Result<bool> {
        let steps: String =
            chain.windows(2).map(|step| format!("{} {}\n", step[1], step[0])).collect();
        Ok(!self.objects().to(SUSPECTS).arg("--stdin").input(steps).bytes().await?.is_empty())
    }

    /// The files in which the step between two trees adds a line that opens or closes a conflict.
    ///
    /// As for git, a marker is as long as the attribute `conflict-marker-size` says. That is how a
    /// file can show markers on purpose.
    pub(crate) async fn marked(&self, from: &str, to: &str) -> Result<Vec<String>> {
        let suspects = self.objects().to(SUSPECTS).args([from, to]).list().await?;
        let mut marked = Vec::new();
        for path in suspects {
            let attribute = self.git().to("check-attr -z conflict-marker-size --").arg(&path);
            let size = fields(&attribute.bytes().await?).nth(2).map(call::line);
            let size = size.and_then(|size| size.parse().ok()).unwrap_or(DEFAULT_MARKER_SIZE);
            let is_marker = |line: &[u8]| {
                let run = |of: u8| line.iter().take_while(|byte| **byte == of).count();
                (run(b'<') == size || run(b'>') == size) && line.get(size) == Some(&b' ')
            };
            if self.count(to, &path, is_marker).await? > self.count(from, &path, is_marker).await? {
                marked.push(path);
            }
        }
        Ok(files::names(marked))
    }

    /// How many lines of a file look like the middle of a conflict. Such a line is evidence only in
    /// a file that was given one, since it also underlines headings.
    pub(crate) async fn middles(&self, tree: &str, path: &str) -> Result<usize> {
        self.count(tree, path.as_ref(), |line| line.trim_ascii_end() == b"=======").await
    }

    async fn count(
        &self,
        tree: &str,
        path: &Path,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<usize> {
        // It fails if the tree has no such file, which then has no such lines.
        let blob = self.git().to("cat-file blob").arg(object_at(tree, path)).capture().await?;
        Ok(blob.stdout().split(|byte| *byte == b'\n').filter(|line| wanted(line)).count())
    }
}

/// Git's name for what a tree has at a path.
pub(crate) fn object_at(tree: &str, path: &Path) -> OsString {
    [tree.as_ref(), ":".as_ref(), path.as_os_str()].into_iter().collect()
}
