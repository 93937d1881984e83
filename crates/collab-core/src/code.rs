//! The table of stable error codes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What an error asks of the caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Class {
    /// The call was refused and had no effect. Fix the call.
    Invalid,
    /// Something is unproven, damaged or out of reach. The world needs a look.
    NeedsInput,
}

macro_rules! codes {
    ($($variant:ident $name:literal $class:ident $meaning:literal;)*) => {
        /// Why a call failed. A code's name and class never change.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)*
            /// A code from a later release.
            #[serde(rename = "unrecognised", other)]
            Unrecognised,
        }

        impl Code {
            /// Every code that this release can give.
            pub const ALL: &[Code] = &[$(Code::$variant),*];

            /// The snake_case name, as it appears in JSON.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Code::$variant => $name,)*
                    Code::Unrecognised => "unrecognised",
                }
            }

            /// What the code asks of the caller.
            pub fn class(self) -> Class {
                match self {
                    $(Code::$variant => Class::$class,)*
                    Code::Unrecognised => Class::NeedsInput,
                }
            }

            /// One sentence on when the code is given.
            pub fn meaning(self) -> &'static str {
                match self {
                    $(Code::$variant => $meaning,)*
                    Code::Unrecognised => "A code from a later release.",
                }
            }
        }
    };
}

codes! {
    // Calls
    InvalidArgument "invalid_argument" Invalid "An option or a file that it names cannot be used.";
    EmptyPrompt "empty_prompt" Invalid "The prompt has no text.";
    PromptTooLarge "prompt_too_large" Invalid "The prompt is over the size limit.";
    MissingDirectory "missing_directory" Invalid "A working directory does not exist.";
    NotAdmitted "not_admitted" Invalid "The embedder's admission hook refused.";
    NotAllowed "not_allowed" Invalid "An HTTP request lacks the token, or comes from a foreign page.";
    Io "io" NeedsInput "The operating system refused something that the call needs.";

    // Sessions
    UnknownSession "unknown_session" Invalid "No session has this id.";
    AmbiguousId "ambiguous_id" Invalid "More than one id starts with this prefix.";
    Busy "busy" Invalid "A turn is running, or the session is in use.";
    NotRunning "not_running" Invalid "The turn that the call means is not running.";
    NoTurn "no_turn" Invalid "The session has had no turn yet.";
    KeyConflict "key_conflict" Invalid "The key was used with another prompt, host, directory or session.";
    StaleReview "stale_review" Invalid "The review is unknown, altered, withdrawn or ended.";
    AlreadyDecided "already_decided" Invalid "The review already has a different decision.";
    DecisionNotOffered "decision_not_offered" Invalid "The review does not offer this decision.";
    InsideSession "inside_session" Invalid "A session's own processes cannot command it.";
    NothingToResolve "nothing_to_resolve" Invalid "Nothing is waiting for a person's word.";
    ProfileMismatch "profile_mismatch" Invalid "The host, its home or its variables differ from the recorded ones.";
    WrongMachine "wrong_machine" Invalid "Only the machine that ran it can do this.";
    NotDurable "not_durable" Invalid "The store or the host would forget the session.";
    SessionClosed "session_closed" Invalid "The handle has ended, or a stop overtook the command.";
    CommandExpired "command_expired" NeedsInput "No worker took the command before its deadline.";
    WorkerFailed "worker_failed" NeedsInput "A worker could not be started, or kept dying.";
    ReconciliationRequired "reconciliation_required" NeedsInput "A stop or the end of a turn is unproven.";

    // Hosts
    Unsupported "unsupported" Invalid "The host lacks this feature.";
    HostRefused "host_refused" Invalid "The host turned the request down and did nothing.";
    PermissionMismatch "permission_mismatch" Invalid "The host reports other permissions than were asked for.";
    UnknownConversation "unknown_conversation" Invalid "The host has no conversation with this id.";
    ConversationInUse "conversation_in_use" Invalid "Another live process holds the conversation.";
    ConversationArchived "conversation_archived" Invalid "The conversation is archived.";
    BindingMismatch "binding_mismatch" NeedsInput "The host resumed another conversation or directory.";
    HostMissing "host_missing" NeedsInput "The host's program cannot be found or started.";
    HostTooOld "host_too_old" NeedsInput "The host does not echo prompt ids.";
    HostExited "host_exited" NeedsInput "The host's process ended.";
    HostTimeout "host_timeout" NeedsInput "The host did not reply in time.";
    HostProtocol "host_protocol" NeedsInput "The host said something that cannot be used.";

    // Tasks
    InvalidPlan "invalid_plan" Invalid "The plan file has a mistake; the message gives its line.";
    UnknownTask "unknown_task" Invalid "No task has this id.";
    TaskExists "task_exists" Invalid "A task with this id has another plan.";
    UnknownSubtask "unknown_subtask" Invalid "The subtask has had no attempt.";
    UnknownMessage "unknown_message" Invalid "The task has no such message or open question.";
    UnknownEvidence "unknown_evidence" Invalid "The store has no evidence with this digest.";
    InvalidEnvelope "invalid_envelope" Invalid "The envelope is malformed, altered or over a limit.";
    MessageConflict "message_conflict" Invalid "The message id was used with other content.";
    StaleEpoch "stale_epoch" Invalid "The message is not of the current owner epoch.";
    WrongSender "wrong_sender" Invalid "The sender may not send this message.";
    SelfApproval "self_approval" Invalid "An assignee cannot answer its own question or block.";
    LeaseRequired "lease_required" Invalid "Only the holder of the task's lease can send this.";
    AttemptOpen "attempt_open" Invalid "The subtask's latest attempt is not closed.";
    AttemptClosed "attempt_closed" Invalid "The attempt is closed or being cancelled.";
    AttemptTaken "attempt_taken" Invalid "Another agent took the attempt first.";
    NotAcknowledged "not_acknowledged" Invalid "No agent has accepted the attempt.";
    NoReport "no_report" Invalid "The attempt has no report to accept.";
    RetryRequired "retry_required" Invalid "A turn was lost or the next attempt withdrawn, so only an explicit retry runs the subtask again.";
    ClaimConflict "claim_conflict" Invalid "Another attempt holds a claim that excludes this one.";
    NotCancellable "not_cancellable" Invalid "The attempt was not seen active.";
    ProofRequired "proof_required" Invalid "Closing an attempt takes a stop proof from its runner.";
    ProofInsufficient "proof_insufficient" NeedsInput "The stop proof is too weak to release claims.";
    TerminalStateUnexpected "terminal_state_unexpected" NeedsInput "The turn ended, but not by the interrupt.";
    NoResult "no_result" NeedsInput "The host has no usable result of that turn.";

    // Targets
    TaskMismatch "task_mismatch" Invalid "The call names another task.";
    EpochMismatch "epoch_mismatch" Invalid "The target names another owner epoch than the record.";
    AttemptMismatch "attempt_mismatch" Invalid "The call names another attempt than the record.";
    AssigneeMismatch "assignee_mismatch" Invalid "The target names another assignee than the record.";
    HarnessMismatch "harness_mismatch" Invalid "The target names another harness than the record.";
    RunnerMismatch "runner_mismatch" Invalid "The call names another runner than the record.";
    ConversationMismatch "conversation_mismatch" Invalid "The call names another conversation than the record.";
    RunMismatch "run_mismatch" Invalid "The call names another run than the record.";
    DirectoryMismatch "directory_mismatch" Invalid "The call names another real directory than the record.";

    // Git
    GitTooOld "git_too_old" NeedsInput "Git is missing, or older than 2.38.";
    NotARepository "not_a_repository" Invalid "The folder is not in a checkout of a git repository.";
    NoCommit "no_commit" Invalid "The repository has no commit to start from.";
    NoIdentity "no_identity" Invalid "Git has no name and address to commit with.";
    UnknownBranch "unknown_branch" Invalid "The branch or the remote does not exist, or cannot be made.";
    GitFailed "git_failed" NeedsInput "A git command failed; the message has its output.";
    SetupFailed "setup_failed" NeedsInput "A worktree's setup command failed; the message has its output.";
    WorkUnsaved "work_unsaved" NeedsInput "A worktree has the only copy of something that git cannot save.";
    LandingUnsettled "landing_unsettled" NeedsInput "A move of the target is unfinished; the next landing goes on with it.";

    // Stores
    StoreConflict "store_conflict" Invalid "Another writer committed first.";
    KeyTaken "key_taken" Invalid "The store already holds this key.";
    Removed "removed" Invalid "The stream was removed.";
    LeaseHeld "lease_held" Invalid "A live holder has the lease.";
    LeaseLost "lease_lost" NeedsInput "The lease passed to another holder, or could not be renewed.";
    StoreUnavailable "store_unavailable" NeedsInput "The store cannot be opened, read or written.";
    NotAStore "not_a_store" NeedsInput "The file or database is something other than a store.";
    StoreTooNew "store_too_new" NeedsInput "A later release wrote the store.";
    StoreDamaged "store_damaged" NeedsInput "A stream fails its checks.";
    CommitUnknown "commit_unknown" NeedsInput "Whether a commit took effect could not be settled.";
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
