//! Test agent orchestrators without an account: a scripted model, sealed hosts and a fake host.
