//! The images that a prompt may carry.

use std::{io, path::Path};

use collab_core::{Code, Error};
use tokio::{fs::File, io::AsyncReadExt};

/// The media type of an image file, by its first bytes. A file that is no PNG, JPEG, GIF or WebP
/// image is refused.
pub async fn image_media_type(path: &Path) -> Result<&'static str, Error> {
    sniff(path).await.map_err(|cause| {
        Error::new(Code::InvalidArgument, format!("cannot attach {}: {cause}", path.display()))
    })
}

async fn sniff(path: &Path) -> io::Result<&'static str> {
    let mut start = Vec::new();
    File::open(path).await?.take(12).read_to_end(&mut start).await?;
    match start[..] {
        [0x89, b'P', b'N', b'G', ..] => Ok("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Ok("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Ok("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P'] => Ok("image/webp"),
        _ => Err(io::Error::other("it is not a PNG, JPEG, GIF or WebP image")),
    }
}
