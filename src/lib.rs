//! Run coding agents unattended.
