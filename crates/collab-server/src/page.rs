//! The page's files. `page/` has their source.

use axum::{
    Router,
    http::{StatusCode, header},
    response::Html,
    routing::get,
};
use collab_core::Code;

use crate::{call::Shared, refusal::Refusal};

pub(crate) const API: &str = "/api/v1";

/// What a browser gets without the token, which even the styles need.
pub(crate) const LOCKED: Html<&str> = Html(include_str!("../page/dist/locked.html"));

const INDEX: Html<&str> = Html(include_str!("../page/dist/index.html"));
const VIEWS: [&str; 4] = ["/", "/new", "/sessions/{*rest}", "/tasks/{*rest}"];
const FILES: [(&str, &str, &str); 4] = [
    ("/app.js", "text/javascript; charset=utf-8", include_str!("../page/dist/app.js")),
    ("/app.css", "text/css; charset=utf-8", include_str!("../page/dist/app.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../page/dist/icon.svg")),
    ("/licenses.txt", "text/plain; charset=utf-8", include_str!("../page/dist/licenses.txt")),
];

pub(crate) fn add(router: Router<Shared>) -> Router<Shared> {
    let router = VIEWS.into_iter().fold(router, |router, path| router.route(path, get(INDEX)));
    let router = FILES.into_iter().fold(router, |router, (path, kind, content)| {
        router.route(path, get(([(header::CONTENT_TYPE, kind)], content)))
    });
    router.fallback(async || {
        let message = format!("there is no such path; {API}/openapi.json lists them");
        Refusal::new(StatusCode::NOT_FOUND, Code::InvalidArgument, message)
    })
}
