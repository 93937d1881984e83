//! SQLite and PostgreSQL stores for harness-collab.
