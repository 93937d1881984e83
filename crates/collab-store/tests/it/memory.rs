use collab_core::store::Memory;

async fn fresh() -> Option<(Memory, ())> {
    Some((Memory::new(), ()))
}

collab_testkit::store_conformance!(fresh);
