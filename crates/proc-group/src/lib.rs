//! Owned process trees that stop with proof.
