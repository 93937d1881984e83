//! Finding, listing and removing sessions.

use collab_core::{Code, SessionId};
use harness_session::{Prompt, Session};

use crate::support::*;

#[test]
fn sessions_are_listed_newest_first_and_found_by_any_unique_prefix() {
    play(async |scene| {
        // One more than there are first digits.
        let mut ids = Vec::new();
        for _ in 0..17 {
            ids.insert(0, scene.detach().await.id());
        }
        let catalog = scene.catalog();
        assert_eq!(catalog.newest(3).await.unwrap(), ids[..3]);

        let texts: Vec<_> = ids.iter().map(SessionId::to_string).collect();
        assert_eq!(
            catalog.find(&format!(" {}\r\n", texts[0][..30].to_uppercase())).await.unwrap(),
            ids[0]
        );
        let is_shared =
            |digit: &&str| texts.iter().filter(|text| text.starts_with(digit)).count() > 1;
        let shared = texts.iter().map(|text| &text[..1]).find(is_shared).unwrap();
        assert_eq!(refusal(catalog.find(shared).await), Code::AmbiguousId);
        for unknown in ["", "%", "../inbox", &SessionId::random().to_string()] {
            assert_eq!(refusal(catalog.find(unknown).await), Code::UnknownSession);
        }
    });
}

#[test]
fn an_unknown_session_is_refused_by_every_way_in() {
    play(async |scene| {
        let id = SessionId::random();
        assert_eq!(refusal(scene.builder().resume(id).open().await), Code::UnknownSession);
        assert_eq!(refusal(scene.builder().fork(id).open().await), Code::UnknownSession);
        let attached = Session::attach(scene.store.clone(), id, scene.workers.clone()).await;
        assert_eq!(refusal(attached), Code::UnknownSession);
        assert_eq!(
            refusal(worker(&scene.host, &scene.store).serve(id).await),
            Code::UnknownSession
        );
        assert_eq!(refusal(scene.catalog().remove(id).await), Code::UnknownSession);
        assert_eq!(refusal(scene.catalog().events(id, 0).next().await), Code::UnknownSession);
    });
}

#[test]
fn only_a_session_at_rest_is_removed_and_its_keys_stay_taken() {
    play(async |scene| {
        let (session, catalog) = (scene.detach().await, scene.catalog());
        let prompt = Prompt::new("@@hold gate").key("job");
        session.send(prompt.clone()).await.unwrap();
        assert_eq!(refusal(catalog.remove(session.id()).await), Code::Busy);
        scene.workers.kill().await;
        assert_eq!(refusal(catalog.remove(session.id()).await), Code::ReconciliationRequired);

        session.stop().await.unwrap();
        catalog.remove(session.id()).await.unwrap();
        assert_eq!(catalog.newest(10).await.unwrap(), []);
        assert_eq!(refusal(session.status().await), Code::Removed);
        assert_eq!(refusal(session.send("hello").await), Code::Removed);
        assert_eq!(refusal(scene.detach().await.send(prompt).await), Code::KeyConflict);
    });
}
