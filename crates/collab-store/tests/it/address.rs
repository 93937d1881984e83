use collab_core::store::StoreError;

#[tokio::test]
async fn a_mistyped_url_is_not_taken_for_a_path() {
    for address in [
        "",
        "postgre://me:hunter2@db/x",
        "postgres:/me:hunter2@db",
        "host=db password=hunter2",
        "host=db dbname=c",
        " dbname = c",
        "sqlite:a.db",
        "jdbc:postgresql:c",
        "file:a.db?mode=ro",
        ":memory:",
        "~/a.db",
        "a.db\r",
    ] {
        let error = collab_store::open(address).await.unwrap_err();
        assert!(
            matches!(&error, StoreError::Invalid(text) if !text.contains("hunter2")),
            "{error}"
        );
    }
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn sqlite_makes_no_folders_of_a_url() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("{}/postgres://me:hunter2@db/x", folder.path().display());
    let error = collab_store::Sqlite::open(url).await.unwrap_err();
    assert!(matches!(&error, StoreError::Invalid(text) if !text.contains("hunter2")), "{error}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[cfg(not(feature = "postgres"))]
#[tokio::test]
async fn a_url_without_the_feature_names_the_feature() {
    let error = collab_store::open("postgres://db").await.unwrap_err();
    assert!(error.to_string().contains("`postgres` feature"), "{error}");
}
