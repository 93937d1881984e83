//! The secret that lets a caller in.

use std::{fmt, io, path::Path};

use collab_core::{Code, Digest, Error};
use tokio::{
    fs::{File, OpenOptions},
    io::AsyncWriteExt,
};
use uuid::Uuid;

const LENGTHS: std::ops::RangeInclusive<usize> = 32..=256;

/// A secret with which a caller can run commands as the user. `Debug` does not show it.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// A new token, from the system's random source.
    pub fn random() -> Self {
        Self(format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()))
    }

    /// The token in a file. If there is no such file, it is made with a new token, for its owner alone.
    pub async fn from_file(path: &Path) -> Result<Self, Error> {
        let read = async {
            let new = Self::random();
            match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).await {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    Self::read(path).await
                }
                opened => {
                    let mut file = opened?;
                    file.write_all(format!("{}\n", new.0).as_bytes()).await?;
                    file.sync_all().await.map(|()| new)
                }
            }
        };
        read.await.map_err(|error| {
            let what = format!("cannot use the token file {}", path.display());
            Error::caused(Code::InvalidArgument, what, error)
        })
    }

    async fn read(path: &Path) -> io::Result<Self> {
        use std::os::unix::fs::PermissionsExt;

        let file = File::open(path).await?;
        if file.metadata().await?.permissions().mode() & 0o077 != 0 {
            return Err(io::Error::other("other users may open it; give it `chmod 600`"));
        }
        let text = collab_plan::read_text(file, 4096).await?.trim().to_owned();
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !LENGTHS.contains(&text.len()) || !text.bytes().all(is_plain) {
            return Err(io::Error::other(
                "a token is 32 to 256 letters, digits, - and _; remove the file to get a new one",
            ));
        }
        Ok(Self(text))
    }

    /// The token that can only read. This one cannot be worked out from it.
    pub fn for_reading(&self) -> Self {
        Self(Digest::of_parts([b"read only", self.0.as_bytes()]).to_string().replace(':', "-"))
    }

    /// The secret itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Digests are compared, so that the time taken says nothing about the token.
    pub(crate) fn is(&self, offered: &str) -> bool {
        Digest::of(offered) == Digest::of(&self.0)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}
