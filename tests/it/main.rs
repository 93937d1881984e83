//! End to end: the built command and the facade against the real hosts, and the rules of the layout.

mod layering;
#[cfg(feature = "sqlite")]
mod task_record;
