//! Tests of the public interface.

mod task;
