use crate::support::Driver;
use collab_testkit::Sealed;
use harness_session::Decision;

#[tokio::test]
async fn a_turn_runs() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    assert_eq!(host.run("@@say hi").await.text, "hi");
    host.run_deciding("@@run touch x", Decision::Accept).await;
    assert!(sealed.project().join("x").exists());
    let id = host.close().await;
    assert_eq!(Driver::resume(&sealed, &id).await.run("@@say again").await.text, "again");
}
