//! What a schedule is, and the strategy that draws one.

use proptest::{collection::vec, prelude::*, sample::select};

#[derive(Debug, Clone)]
pub struct Schedule {
    pub setup: Setup,
    pub steps: Vec<(Cue, Step)>,
    /// Seeds the choice of who moves next, and of what the agent does.
    pub dice: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Setup {
    /// How many of the [`CLIENTS`] embed the session. The others go through workers.
    pub embedders: usize,
    pub history_lags: bool,
    pub has_admission_hook: bool,
    pub keeps_host_warm: bool,
    pub has_time_limit: bool,
    /// Whether it has rules, and a budget that two model requests spend.
    pub is_unattended: bool,
    /// Diagnostics that bring the first checkpoint forward, so that it falls anywhere in a short run.
    pub chatter: usize,
    /// Has holders store their live state after each step, to be compared with the replay. The other
    /// schedules make a successor load from records.
    pub checkpoints_each_step: bool,
}

pub const CLIENTS: usize = 3;

/// When a step is taken. A state that does not come is waited for only briefly.
#[derive(Debug, Clone, Copy)]
pub enum Cue {
    AfterMillis(u64),
    TurnOpen,
    ReviewPending,
    Idle,
}

#[derive(Debug, Clone, Copy)]
pub enum Step {
    Call(usize, Call),
    /// The same call from two clients at once; an answer meets its opposite half of the time.
    Race(usize, Call),
    Arm(Trap),
}

#[derive(Debug, Clone, Copy)]
pub enum Call {
    /// Sends, follows the turn to its end, and accepts its reviews if `attentive`.
    Send {
        key: Option<u8>,
        attentive: bool,
    },
    /// Sends with another model, for which the host has to be started again.
    SendWithModel,
    /// Sends, and after this many milliseconds drops the future and the handle.
    SendAndLeave(u64),
    Steer,
    Interrupt,
    Answer {
        accept: bool,
    },
    Stop,
    Close,
    Recover,
    Resolve,
    Watch,
}

/// A fault that strikes at a point, after letting that point pass `skip` times.
#[derive(Debug, Clone, Copy)]
pub struct Trap {
    pub fault: Fault,
    pub point: Point,
    pub skip: usize,
}

/// A place where a process touches the world, and waits for its turn to do so.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Point {
    Read,
    ReadInbox,
    Acquire,
    Renew,
    /// A caller's commit: a command or a key.
    Post,
    /// A holder's commit.
    Commit,
    /// A holder's commit has landed, and the holder does not know yet.
    Committed,
    Launch,
    Admit,
    Start,
    Open,
    History,
    Send,
    /// The host has the prompt, and the holder does not know yet.
    Sent,
    Steer,
    Interrupt,
    Answer,
    Answered,
    Stop,
    /// The host is about to write an event.
    Emit,
    Return,
    /// Passed only when nothing else can move.
    Quiet,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fault {
    Crash,
    PowerCut,
    HostDies,
    /// The process stands still until its lease has passed to another, or well past its expiry.
    Freeze,
    /// The same, with its commit already on the way to the store.
    FreezeInFlight,
    /// Every process stands still, as in a laptop's sleep, for a moment or for hours.
    Sleep,
    /// The store takes no write for a while, and can still be read.
    DiskFills,
    /// The call fails, and has done nothing.
    Refuse,
    /// The call's outcome is unknown, and it did nothing.
    UnknownLost,
    /// The call's outcome is unknown, and it took effect.
    UnknownLanded,
    /// The commit's outcome is unknown, and it reaches the store later.
    UnknownLate,
    Repeat,
    Reorder,
    Drop,
}

/// Each fault, with the points where it can strike.
pub const FAULTS: &[(Fault, &[Point])] = {
    use Point::*;
    const EFFECTS: &[Point] = &[
        Commit, Committed, Start, Open, History, Send, Sent, Steer, Interrupt, Answer, Answered,
        Stop,
    ];
    &[
        (Fault::Crash, EFFECTS),
        (Fault::Crash, &[Commit, Committed, Acquire, Post, Read]),
        (Fault::PowerCut, &[Commit, Committed, Launch, Start, Send, Sent, Answer, Emit]),
        (Fault::HostDies, &[Open, History, Send, Sent, Answer, Emit]),
        (Fault::Freeze, &[Commit, Committed, Start, Open, Send, Sent, Answer]),
        (Fault::Freeze, &[Acquire, Read, Post, Admit, History, Stop]),
        (Fault::Sleep, &[Acquire, Launch, Renew, Post, Commit, Open, Sent, Emit]),
        (Fault::DiskFills, &[Post, Launch, Acquire, Commit, Committed, Open]),
        (Fault::FreezeInFlight, &[Commit]),
        (Fault::Refuse, &[Read, ReadInbox, Acquire, Renew, Post, Commit]),
        (
            Fault::Refuse,
            &[Launch, Admit, Start, Open, History, Send, Steer, Interrupt, Answer, Stop],
        ),
        (Fault::UnknownLost, &[Post, Commit, Send]),
        (Fault::UnknownLanded, &[Post, Commit, Send, Steer, Answer]),
        (Fault::UnknownLate, &[Post, Commit]),
        (Fault::Repeat, &[Emit]),
        (Fault::Reorder, &[Emit]),
        (Fault::Drop, &[Emit]),
    ]
};

pub fn schedules() -> impl Strategy<Value = Schedule> {
    let first = (0..CLIENTS, send()).prop_map(|(client, call)| Step::Call(client, call));
    let step = prop_oneof![
        5 => (0..CLIENTS, call()).prop_map(|(client, call)| Step::Call(client, call)),
        2 => (0..CLIENTS, call()).prop_map(|(client, call)| Step::Race(client, call)),
        3 => trap().prop_map(Step::Arm),
    ];
    // Left to chance, few calls would meet the state that they are meant for.
    let timely = (0..CLIENTS, 0..4).prop_map(|(client, kind)| match kind {
        0 => (Cue::TurnOpen, Step::Call(client, Call::Steer)),
        1 => (Cue::TurnOpen, Step::Race(client, Call::Steer)),
        2 => (Cue::TurnOpen, Step::Call(client, Call::Interrupt)),
        _ => (Cue::ReviewPending, Step::Race(client, Call::Answer { accept: true })),
    });
    let rest = vec(prop_oneof![2 => (cue(), step), 1 => timely], 0..6);
    let parts = (setup(), vec(trap(), 0..9), first, rest, any::<u64>().no_shrink());
    parts.prop_map(|(setup, traps, first, rest, dice)| {
        let opening = traps.into_iter().map(Step::Arm).chain([first]);
        let steps = opening.map(|step| (Cue::AfterMillis(0), step)).chain(rest).collect();
        Schedule { setup, steps, dice }
    })
}

fn setup() -> impl Strategy<Value = Setup> {
    let sometimes = prop::bool::weighted;
    let chatter = prop_oneof![5 => Just(0), 1 => 30..60_usize];
    let switches = [0.3, 0.3, 0.3, 0.1, 0.5].map(sometimes);
    (0..=CLIENTS, switches, sometimes(0.2), chatter).prop_map(
        |(embedders, on, is_unattended, chatter)| {
            let [history_lags, has_admission_hook, keeps_host_warm, has_time_limit, each_step] = on;
            Setup {
                embedders,
                history_lags,
                has_admission_hook,
                keeps_host_warm,
                has_time_limit,
                is_unattended,
                chatter,
                checkpoints_each_step: each_step,
            }
        },
    )
}

fn cue() -> impl Strategy<Value = Cue> {
    prop_oneof![
        3 => (0..30_u64).prop_map(Cue::AfterMillis),
        3 => Just(Cue::TurnOpen),
        2 => Just(Cue::ReviewPending),
        1 => Just(Cue::Idle),
    ]
}

fn send() -> impl Strategy<Value = Call> {
    (prop::option::of(0..2_u8), any::<bool>())
        .prop_map(|(key, attentive)| Call::Send { key, attentive })
}

fn call() -> impl Strategy<Value = Call> {
    prop_oneof![
        4 => send(),
        1 => Just(Call::SendWithModel),
        1 => (0..60_u64).prop_map(Call::SendAndLeave),
        3 => Just(Call::Steer),
        3 => any::<bool>().prop_map(|accept| Call::Answer { accept }),
        2 => Just(Call::Interrupt),
        5 => select(&[Call::Stop, Call::Close, Call::Recover, Call::Resolve, Call::Watch][..]),
    ]
}

fn trap() -> impl Strategy<Value = Trap> {
    let pairs = FAULTS.iter().flat_map(|(fault, points)| {
        points.iter().flat_map(|point| {
            // Few schedules come by these points, so more traps wait there.
            use Point::*;
            let is_rare = matches!(point, History | Steer | Interrupt | Answer | Answered | Admit);
            std::iter::repeat_n((*fault, *point), if is_rare || points.len() == 1 { 4 } else { 1 })
        })
    });
    (select(pairs.collect::<Vec<_>>()), 0..120_usize).prop_map(|((fault, point), skip)| {
        let usual_passes = match point {
            Point::Read => 40,
            Point::Commit | Point::Committed | Point::Emit => 12,
            Point::Admit | Point::ReadInbox => 4,
            Point::Start | Point::Open | Point::Acquire | Point::Post => 2,
            _ => 1,
        };
        Trap { fault, point, skip: skip % usual_passes }
    })
}
