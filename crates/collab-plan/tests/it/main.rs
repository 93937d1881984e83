//! Plans on a host of the test's own, with no facade and no command.

mod hosts;
mod nodes;
mod rig;
mod teams;
mod waiting;
