//! What a caller says to an agent.

use std::path::PathBuf;

use collab_core::{Code, Digest, Error};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{host::image_media_type, paths::real_file};

/// The text of one turn or steer, with its images and key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Prompt {
    text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    images: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    interpreted: bool,
}

impl Prompt {
    /// The longest text, in bytes of UTF-8.
    pub const MAX_BYTES: usize = 1024 * 1024;
    /// The longest key, in bytes of UTF-8.
    pub const MAX_KEY_BYTES: usize = 512;
    /// The most that a prompt's image files may hold together, in bytes.
    pub const MAX_IMAGE_BYTES: u64 = 20 * 1024 * 1024;

    /// A prompt that reaches the model as it is: a leading `/` or an `@path` means nothing.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), images: Vec::new(), key: None, interpreted: false }
    }

    /// Attaches an image file. The journal keeps its path, not its content.
    pub fn image(mut self, path: impl Into<PathBuf>) -> Self {
        self.images.push(path.into());
        self
    }

    /// Makes the send repeatable: the same key and prompt again gives the first turn back.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Lets the host read slash commands and `@path` mentions in the text.
    pub fn interpreted(mut self) -> Self {
        self.interpreted = true;
        self
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The image files. Their paths are absolute by the time that a host sees them.
    pub fn images(&self) -> &[PathBuf] {
        &self.images
    }

    /// The key, if it has one.
    pub fn get_key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// Whether the host may read commands and mentions in the text.
    pub fn is_interpreted(&self) -> bool {
        self.interpreted
    }

    /// Covers everything but the key.
    pub(crate) fn digest(&self) -> Digest {
        let flags = [u8::from(self.interpreted)];
        let images = self.images.iter().map(|path| path.as_os_str().as_encoded_bytes());
        Digest::of_parts([self.text.as_bytes(), &flags].into_iter().chain(images))
    }

    /// Checks the limits, and makes the images' paths mean the same to any process.
    pub async fn checked(mut self) -> Result<Self, Error> {
        if self.text.trim().is_empty() {
            return Err(Error::new(
                Code::EmptyPrompt,
                "the prompt is empty; say what the agent should do",
            ));
        }
        if self.text.len() > Self::MAX_BYTES {
            let message = format!(
                "the prompt is over the limit of {} bytes; put the bulk in a file and name it in the prompt",
                Self::MAX_BYTES
            );
            return Err(Error::new(Code::PromptTooLarge, message));
        }
        let unfit =
            |key: &str| key.is_empty() || key.len() > Self::MAX_KEY_BYTES || key.contains('\0');
        if self.get_key().is_some_and(unfit) {
            let message = format!("a key has 1 to {} bytes, and no NUL", Self::MAX_KEY_BYTES);
            return Err(Error::new(Code::InvalidArgument, message));
        }
        let mut image_bytes = 0_u64;
        for image in &mut self.images {
            let (path, size) = real_file("image", image).await?;
            image_media_type(&path).await?;
            (*image, image_bytes) = (path, image_bytes.saturating_add(size));
        }
        if image_bytes > Self::MAX_IMAGE_BYTES {
            let message =
                format!("the images are over the limit of {} bytes", Self::MAX_IMAGE_BYTES);
            return Err(Error::new(Code::PromptTooLarge, message));
        }
        Ok(self)
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}
