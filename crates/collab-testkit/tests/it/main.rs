//! The testkit's own tests.

mod directives;
mod fake;
mod headless;
mod host_conformance;
mod install;
mod mcp;
mod model;
mod puppet;
mod sealed;
