//! Ids, refusal codes, the store port and the task record of harness-collab.
