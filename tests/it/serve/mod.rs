//! `collab serve`, on the real hosts.

mod api;
mod gate;
mod outside;

use std::sync::LazyLock;

use collab_testkit::HANG_GUARD;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};

use crate::collab::{Collab, Running, text};

struct Served {
    process: Running,
    /// Its `serving` line.
    line: Value,
    address: String,
    token: String,
}

struct Response {
    status: u16,
    /// In lower case.
    head: String,
    body: BufReader<TcpStream>,
}

impl Collab {
    async fn serve(&self, args: &[&str]) -> Served {
        let mut process = self.spawn(&[&["serve"], args].concat());
        let line = process.until("serving").await;
        Served { address: text(&line["address"]), token: text(&line["token"]), process, line }
    }
}

impl Served {
    /// Sends these header lines alone. HTTP/1.0 gets a body that simply ends with the connection.
    async fn raw(&self, request: &str, headers: &[&str], body: &str) -> Response {
        let mut connection = TcpStream::connect(&self.address).await.unwrap();
        let mut lines =
            vec![format!("{request} HTTP/1.0"), format!("Content-Length: {}", body.len())];
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            lines.push(format!("Host: {}", self.address));
        }
        lines.extend(headers.iter().map(ToString::to_string));
        // A refusal may come before all is written.
        let _ =
            connection.write_all(format!("{}\r\n\r\n{body}", lines.join("\r\n")).as_bytes()).await;
        let (mut body, mut head) = (BufReader::new(connection), String::new());
        while !head.ends_with("\r\n\r\n") {
            let read = timeout(HANG_GUARD, body.read_line(&mut head)).await;
            assert_ne!(read.expect("the server hangs").unwrap(), 0, "no response to {request}");
        }
        Response { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body }
    }

    async fn request(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Response {
        let bearer = format!("Authorization: Bearer {}", self.token);
        self.raw(&format!("{method} /api/v1{path}"), &[headers, &[&bearer]].concat(), body).await
    }

    async fn get(&self, path: &str) -> Value {
        self.call("GET", path, &[], Value::Null).await
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.call("POST", path, &[], body).await
    }

    /// A call that must succeed, with an answer that the OpenAPI document describes.
    async fn call(&self, method: &str, path: &str, headers: &[&str], body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let response = self.request(method, path, headers, &body).await;
        let (status, answer) = (response.status, response.json().await);
        assert_eq!(status, 200, "{method} {path}: {answer}");
        let parts: Vec<_> = path.split('?').next().unwrap().split('/').collect();
        let fits = |template: &str| {
            let template: Vec<_> = template.trim_start_matches("/api/v1").split('/').collect();
            template.len() == parts.len()
                && template.iter().zip(&parts).all(|(it, part)| it == part || it.starts_with('{'))
        };
        let (_, operations) = paths().find(|(template, _)| fits(template)).unwrap();
        let content = &operations[method.to_lowercase()]["responses"]["200"]["content"];
        let schema = json!({"allOf": [content["application/json"]["schema"]], "components": OPENAPI["components"]});
        assert!(
            jsonschema::is_valid(&schema, &answer),
            "{method} {path} is not as described: {answer}"
        );
        answer
    }
}

static OPENAPI: LazyLock<Value> = LazyLock::new(harness_collab::server::openapi);

fn paths() -> impl Iterator<Item = (&'static String, &'static Value)> {
    OPENAPI["paths"].as_object().unwrap().iter()
}

impl Response {
    async fn text(mut self) -> String {
        let mut text = String::new();
        // A connection with unread input ends in a reset.
        let _ = self.body.read_to_string(&mut text).await;
        text
    }

    async fn json(self) -> Value {
        let text = self.text().await;
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("not JSON: {text}"))
    }

    async fn refused(self, status: u16, code: &str) -> String {
        let (found, error) = (self.status, self.json().await);
        assert_eq!(
            (found, &error["type"], &error["code"]),
            (status, &json!("error"), &json!(code)),
            "{error}"
        );
        text(&error["message"])
    }

    /// The next event of a stream, with its id.
    async fn event(&mut self) -> (Option<u64>, Value) {
        let (mut id, mut data) = (None, None);
        loop {
            let mut line = String::new();
            let read = timeout(HANG_GUARD, self.body.read_line(&mut line)).await;
            assert_ne!(read.expect("no event came").unwrap(), 0, "the stream ended");
            match line.trim_end().split_once(": ") {
                Some(("id", text)) => id = text.parse().ok(),
                Some(("data", text)) => data = serde_json::from_str(text).ok(),
                _ if data.is_some() => return (id, data.unwrap()),
                _ => {}
            }
        }
    }

    async fn until(&mut self, kind: &str) -> Value {
        loop {
            match self.event().await {
                (_, event) if event["type"] == kind => return event,
                _ => {}
            }
        }
    }
}
