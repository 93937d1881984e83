//! The fake host passes the suite, with its features and without them.

mod whole {
    use collab_testkit::{FakeHost, conformance::host::Stage};

    fn fresh() -> Stage {
        Stage::fake(FakeHost::new())
    }

    collab_testkit::host_conformance!(fresh);
}

mod bare {
    use collab_testkit::{FakeHost, conformance::host::Stage};
    use harness_session::host::Feature::*;

    fn fresh() -> Stage {
        let lacking = [
            Steer,
            Fork,
            Model,
            Effort,
            Instructions,
            ExtraDirectories,
            Images,
            McpServers,
            OutputSchema,
            InterpretedPrompts,
            Inspect,
            Archive,
            ListModels,
        ];
        Stage::fake(lacking.into_iter().fold(FakeHost::new(), FakeHost::without))
    }

    collab_testkit::host_conformance!(fresh);
}
