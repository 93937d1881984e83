//! The stream-json protocol, as far as we use it.

pub(crate) mod inbound;
pub(crate) mod message;
pub(crate) mod outbound;

use harness_session::host::parse_line;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::value::RawValue;

/// Declares structs in which a field that is missing, or has a shape that we do not know, reads as
/// its default. One changed field must not cost us the message that ends a turn.
macro_rules! tolerant {
    ($($(#[$outer:meta])* struct $name:ident { $($(#[$inner:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Debug, Default, serde::Deserialize)]
        #[serde(default)]
        $(#[$outer])*
        pub(crate) struct $name {
            $($(#[$inner])* #[serde(deserialize_with = "crate::wire::or_default")] pub(crate) $field: $type,)*
        }
    )*};
}
pub(crate) use tolerant;

/// Skipping over raw JSON does not recurse, so nesting of any depth costs this one field at most.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    let raw = <&RawValue>::deserialize(deserializer)?;
    Ok(parse_line(raw.get().as_bytes()).unwrap_or_default())
}
