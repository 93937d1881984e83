//! The rules of a [`Host`](harness_session::host::Host), checked through a session. Each function checks one on a
//! fresh [`Stage`], and panics if it is broken. Where the host lacks a feature, the rule is that it is refused by name.
//! Only persistence is not optional: the rules resume conversations.
//!
//! [`host_conformance!`](crate::host_conformance) makes a test of each:
//!
//! ```
//! use collab_testkit::{FakeHost, conformance::host::Stage};
//!
//! fn fresh() -> Stage {
//!     // For an adapter: `Stage::sealed(sealed, host, permissions)`.
//!     Stage::fake(FakeHost::new())
//! }
//!
//! collab_testkit::host_conformance!(fresh);
//! ```

mod conversations;
mod options;
mod stage;
mod turns;

pub use self::{conversations::*, options::*, stage::Stage, turns::*};
use crate::waiting::guarded;

/// Makes a `#[test]` of each rule in [`conformance::host`](crate::conformance::host). An attribute
/// before the function's name, such as `#[ignore]`, goes on each.
#[macro_export]
macro_rules! host_conformance {
    ($fresh:path) => {
        $crate::host_conformance! { #[cfg(test)] $fresh }
    };
    (#[$attribute:meta] $fresh:path) => {
        $crate::host_conformance! { #[$attribute] $fresh:
            answers_and_reasoning_stream_and_each_turn_has_its_own_usage,
            only_an_accepted_command_runs,
            a_steer_reaches_the_model_once_and_its_fate_is_told,
            an_interrupt_ends_a_turn_even_right_after_its_send,
            failures_are_typed_and_the_conversation_goes_on,
            one_key_sent_three_times_at_once_reaches_the_model_once,
            time_and_silence_limits_end_a_turn_as_a_timeout,
            a_prompt_stays_text,
            a_stop_is_proven_and_leaves_no_process,
            a_resumed_session_has_its_context,
            a_fork_has_the_history_and_goes_its_own_way,
            a_conversation_is_listed_inspected_and_adopted,
            a_listed_model_and_effort_apply_from_the_next_turn,
            changed_permissions_and_extra_directories_apply,
            instructions_and_images_reach_the_model,
            an_mcp_server_is_called_and_stopped,
            structured_output_is_held_to_its_schema,
        }
    };
    (#[$attribute:meta] $fresh:path: $($rule:ident,)*) => {$(
        #[test]
        #[$attribute]
        fn $rule() {
            $crate::conformance::host::run($fresh(), $crate::conformance::host::$rule);
        }
    )*};
}

#[doc(hidden)]
pub fn run(stage: Stage, rule: impl AsyncFnOnce(&Stage)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(guarded("the rule to end", async {
        rule(&stage).await;
        stage.clear().await;
    }));
}
