//! The adapter on the three real agents, and on a puppet for what they cannot be made to do.
//!
//! OpenCode and Qwen Code are slow to start, so only `cargo xtask hosts` runs them.

mod agents;
mod faults;

use collab_testkit::{Sealed, conformance::host::Stage};
use harness_session::host::Host;
use host_acp::{Acp, AcpPermissions};

fn sealed(name: &str) -> (Sealed, Acp) {
    let sealed = Sealed::new().with_acp_agent(name);
    let host = Acp::built_in().find(|agent| agent.name() == name).unwrap();
    let host = host.env_clear().envs(sealed.env());
    (sealed, host)
}

macro_rules! on_agent {
    (#[$attribute:meta] $name:ident, $other_model:literal: $($test:ident,)*) => {
        mod $name {
            fn fresh() -> super::Stage {
                let (sealed, host) = super::sealed(stringify!($name));
                let may_write = super::AcpPermissions::new().accept_edits(true);
                super::Stage::sealed(sealed, host, may_write).with_other_model($other_model)
            }

            collab_testkit::host_conformance!(#[$attribute] fresh);

            $(
                #[tokio::test]
                #[$attribute]
                async fn $test() {
                    super::agents::$test(stringify!($name)).await;
                }
            )*
        }
    };
}

macro_rules! on_each_agent {
    ($($test:ident,)*) => {
        on_agent!(#[cfg(test)] gemini, "gemini-3-flash-preview": $($test,)*);
        on_agent!(#[ignore = "`cargo xtask hosts` runs it"] opencode, "anthropic/claude-haiku-4-5": $($test,)*);
        on_agent!(#[ignore = "`cargo xtask hosts` runs it"] qwen, "another-model": $($test,)*);
    };
}

on_each_agent!(
    it_asks_whatever_its_own_default_and_no_accept_outlasts_its_process,
    a_projects_configuration_runs_nothing_until_it_is_trusted,
    a_conversation_goes_on_after_a_first_turn_that_was_cut_and_has_one_holder,
    no_port_lets_anyone_in,
    several_start_at_once_in_a_new_home,
    a_budget_holds_or_is_refused,
);
