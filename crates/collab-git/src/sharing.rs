//! Work between machines that share nothing but a remote.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::Path};

use collab_core::Digest;

use crate::{
    Landing, Repository, Result, Work,
    call::{Call, Environment},
    files,
    guard::Guard,
    target::{FETCH, PUSH},
    work::ref_part,
};

/// No checkout is made, and no commit that lands, so any identity will do.
const CLONE: &str =
    "clone --quiet --no-checkout -c user.name=collab -c user.email=collab@localhost";

impl Repository {
    /// Where another machine finds this remote, if there is one of that name. The address is as it
    /// was configured, so that machine's own `insteadOf` applies, and it holds no credentials.
    pub async fn address(&self, remote: &str) -> Result<Option<String>> {
        let urls =
            self.git().to("config -z --get-all").arg(format!("remote.{}.url", remote.trim()));
        let urls = String::from_utf8_lossy(&urls.answer().await?.unwrap_or_default()).into_owned();
        let url = urls.split('\0').next().filter(|url| !url.is_empty());
        Ok(url.map(|url| shareable(url, self.root())))
    }

    /// This machine's own clone of `address`, under `home`. It is made if it is missing, and knows
    /// the address as the remote `remote`.
    pub async fn own_clone(address: &str, remote: &str, home: &Path) -> Result<Self> {
        let name = address.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']).next();
        let digest = Digest::of_parts([address, remote].map(str::as_bytes)).to_string();
        let folder = home.join("clones").join(format!("{digest:.16}"));
        let clone = folder.join(ref_part(name.unwrap_or_default()));
        files::with("make", &folder, |it| DirBuilder::new().recursive(true).mode(0o700).create(it))
            .await?;
        let guard = Guard::take(&folder.join(".guard")).await?;
        if !files::exists(&clone).await? {
            // Only a whole clone gets its name.
            let draft = folder.join(".draft");
            let git = Call::git(&Environment::new(std::env::vars_os()), &folder).to(CLONE);
            let git =
                git.arg(format!("--origin={}", remote.trim())).args(["--", address, ".draft"]);
            git.clearing(&draft).change(&guard).await?;
            files::with("make", &clone, move |clone| std::fs::rename(&draft, clone)).await?;
        }
        Self::open(clone).await
    }
}

impl Landing {
    /// Pushes saved work to the target's remote, under the ref that keeps it here.
    pub async fn publish(&self, work: &Work) -> Result {
        let Some(remote) = self.remote() else { return Ok(()) };
        let git = self.repository().pinned(self.repository().git()).await?;
        let refspec = format!("{}:{}", work.commit, work.reference);
        // Git LFS uploads its files from a hook.
        git.to(PUSH).args(["--", remote, &refspec]).with_hooks().bytes().await.map(drop)
    }

    /// Fetches work that another machine has [published](Self::publish), unless it is here.
    pub async fn fetch(&self, work: &Work) -> Result {
        let repository = self.repository();
        let is_here = async || Result::Ok(repository.find(&work.reference).await?.is_some());
        let Some(remote) = self.remote() else { return Ok(()) };
        if is_here().await? {
            return Ok(());
        }
        let _alone = repository.guard("fetch").await?;
        let refspec = format!("{0}:{0}", work.reference);
        let git =
            repository.pinned(repository.git()).await?.to(FETCH).args(["--", remote, &refspec]);
        git.own_lock(&repository.common_dir().join(&work.reference)).bytes().await.map(drop)
    }
}

fn shareable(url: &str, root: &Path) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        let is_scp_like = url.split('/').next().is_some_and(|start| start.contains(':'));
        return if is_scp_like { url.to_owned() } else { root.join(url).display().to_string() };
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    match login.split(':').next() {
        // Elsewhere the user's name, or the query, may be a token.
        Some(user) if scheme.contains("ssh") && !user.is_empty() => {
            format!("{scheme}://{user}@{host}{path}")
        }
        _ => format!("{scheme}://{host}{}", path.split('?').next().unwrap_or(path)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_that_is_stored_holds_no_secret() {
        for (configured, stored) in [
            ("https://me:secret@host/a.git", "https://host/a.git"),
            ("https://secret@host:8/a@b?token=secret", "https://host:8/a@b"),
            ("https://me:se@cret@host", "https://host"),
            ("ssh://git:secret@host/a", "ssh://git@host/a"),
            ("git@host:a/b.git", "git@host:a/b.git"),
            ("../origin.git", "/project/../origin.git"),
        ] {
            assert_eq!(super::shareable(configured, "/project".as_ref()), stored);
        }
    }
}
