//! Journaled, crash-safe sessions with a coding agent.
