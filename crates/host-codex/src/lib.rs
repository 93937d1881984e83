//! The codex host of harness-collab.
