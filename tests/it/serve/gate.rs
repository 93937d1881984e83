//! Who gets in.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use serde_json::json;

use super::paths;
use crate::collab::{Collab, text};

/// A request line for every operation, file and view.
fn every_way_in() -> Vec<String> {
    let operations = paths().flat_map(|(path, methods)| {
        let path = path.replace(['{', '}'], "");
        methods.as_object().unwrap().keys().map(move |it| format!("{} {path}", it.to_uppercase()))
    });
    let others = [
        "/",
        "/new",
        "/tasks/t",
        "/sessions/s",
        "/app.js",
        "/app.css",
        "/api/v1/openapi.json",
        "/x",
    ];
    operations
        .chain(others.map(|path| format!("GET {path}")))
        .chain(["HEAD /".into(), "OPTIONS /".into()])
        .collect()
}

#[tokio::test]
async fn every_way_in_needs_the_token() {
    let collab = Collab::new();
    let served = collab.serve(&[]).await;
    let (token, port) = (&served.token, served.address.rsplit(':').next().unwrap());
    let wrong = [
        "X-None: none".to_owned(),
        "Authorization: Bearer ".to_owned(),
        format!("Authorization: Bearer {}", &token[1..]),
        format!("Authorization: Bearer {token}0"),
        format!("Authorization: Basic {token}"),
        format!("Cookie: collab-{port}="),
        format!("Cookie: collab-{port}={}", token.to_uppercase()),
        format!("Cookie: other={token}"),
    ];
    assert!(every_way_in().len() > 30);
    for request in every_way_in() {
        for header in &wrong {
            assert_eq!(
                served.raw(&request, &[header], "").await.status,
                401,
                "{request} with {header}"
            );
        }
    }
    // Only the link may have it in its address.
    for request in [
        format!("GET /api/v1/inbox?token={token}"),
        "GET /?token=".into(),
        format!("POST /?token={token}"),
    ] {
        let response = served.raw(&request, &[], "").await;
        assert!(response.status == 401 && !response.head.contains("set-cookie"), "{request}");
    }
    served.raw("GET /api/v1/inbox", &[], "").await.refused(401, "not_allowed").await;

    let link = served.raw(&format!("GET /?token={token}"), &[], "").await;
    assert!(link.status == 303 && link.head.contains("location: /\r\n"));
    assert!(
        link.head.contains(&format!("set-cookie: collab-{port}={token};"))
            && link.head.contains("httponly")
    );
    let page =
        served.raw("GET /tasks/t", &[&format!("Cookie: é=é; collab-{port}={token}")], "").await;
    assert!(
        page.status == 200 && page.head.contains("content-security-policy: default-src 'none'")
    );
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused_even_with_the_token() {
    let collab = Collab::new();
    let served = collab.serve(&[]).await;
    let bearer = format!("Authorization: Bearer {}", served.token);
    let foreign = [
        "Host: agents.example",
        "Host: localhost.agents.example",
        "Host: 127.0.0.1.agents.example",
        "Origin: https://agents.example",
        "Origin: http://127.0.0.1:1",
        "Origin: null",
    ];
    for request in every_way_in().into_iter().chain([format!("GET /?token={}", served.token)]) {
        for header in foreign {
            assert_eq!(
                served.raw(&request, &[header, &bearer], "").await.status,
                403,
                "{request} with {header}"
            );
        }
    }
    let through_a_tunnel = ["Host: LocalHost:9", "Origin: http://localhost:9"];
    assert_eq!(served.request("GET", "/inbox", &through_a_tunnel, "").await.status, 200);
}

#[tokio::test]
async fn the_second_token_can_only_read() {
    let collab = Collab::new();
    let mut served = collab.serve(&[]).await;
    served.token = text(&served.line["read_token"]);
    assert_eq!(served.get("/server").await["read_only"], true);
    let bearer = format!("Authorization: Bearer {}", served.token);
    for request in every_way_in().iter().filter(|request| request.starts_with("POST")) {
        let response =
            served.raw(request, &[&bearer], r#"{"host": "codex", "prompt": "hi"}"#).await;
        response.refused(403, "not_allowed").await;
    }
    assert_eq!(served.get("/sessions").await["items"], json!([]));
}

#[tokio::test]
async fn other_machines_get_in_only_through_a_proxy_with_tls() {
    let collab = Collab::new();
    let refusal =
        collab.json(&["serve", "--listen", "0.0.0.0:0"]).await.refused(2, "invalid_argument");
    assert!(refusal.contains("--public-url"), "{refusal}");
    for url in [
        "http://agents.example",
        "agents.example",
        "https://agents.example/under",
        "https://a@agents.example",
    ] {
        collab.json(&["serve", "--public-url", url]).await.refused(2, "invalid_argument");
    }

    let served = collab.serve(&["--public-url", "https://Agents.example:443/"]).await;
    assert_eq!(served.line["url"], format!("https://agents.example/?token={}", served.token));
    let proxied = ["Host: agents.example", "Origin: https://agents.example"];
    let link = served.raw(&format!("GET /?token={}", served.token), &proxied, "").await;
    assert!(link.head.contains("; secure"), "{}", link.head);
    let in_the_clear = ["Host: agents.example", "Origin: http://agents.example"];
    assert_eq!(served.request("GET", "/inbox", &in_the_clear, "").await.status, 403);
}

#[tokio::test]
async fn the_token_is_on_disk_only_on_request_and_reaches_no_agent_or_log() {
    let collab = Collab::new().with("COLLAB_LOG", "trace");
    let served = collab.serve(&[]).await;
    let body = json!({"host": "claude", "prompt": "@@run env; cat /proc/[0-9]*/cmdline", "approve": "all"});
    let session = text(&served.post("/sessions", body).await["session"]);
    let answer = text(&collab.ok(&["wait", &session]).await["text"]);
    assert!(answer.contains("HOME=") && !answer.contains(&served.token));
    served.process.signal_group(Signal::SIGTERM);
    let ended = served.process.finish().await;
    assert!(ended.code == Some(0) && !ended.stderr.contains(&served.token));
    let mut search = collab.sealed.command("grep");
    search.args(["-rqF", &served.token]).arg(collab.sealed.home().parent().unwrap());
    assert_eq!(search.status().unwrap().code(), Some(1));

    let (file, args) = (collab.file("token"), ["serve", "--token-file", "token"]);
    let token = collab.serve(&args[1..]).await.token;
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_ne!(token, served.token);
    collab.write("token", format!("\u{feff}{token}\r\n\r\n"));
    assert_eq!(collab.serve(&args[1..]).await.token, token);
    collab.write("token", "secret");
    assert!(collab.json(&args).await.refused(2, "invalid_argument").contains("32 to 256"));
    collab.write("token", token);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert!(collab.json(&args).await.refused(2, "invalid_argument").contains("chmod 600"));
}
