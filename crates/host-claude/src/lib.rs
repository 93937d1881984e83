//! The claude host of harness-collab.
