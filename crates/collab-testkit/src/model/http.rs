//! The model's HTTP side: routes a request, records it and sends the reply.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::conversation::Conversation;
use super::failure::Failure;
use super::script::{self, Reply};
use super::sse::Events;
use super::state::State;
use super::tools::Tools;
use super::{ModelApi, Request, chat, gemini, messages, responses};

type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

pub(super) async fn serve(stream: TcpStream, state: Arc<State>) {
    let service = service_fn(|request| route(request, Arc::clone(&state)));
    // A host that hangs up in mid-reply is nothing unusual.
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

async fn route(request: hyper::Request<Incoming>, state: Arc<State>) -> hyper::Result<Response> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    // Gemini has the model and the way to answer in its path.
    let in_path = head.uri.path().strip_prefix("/v1beta/models/").and_then(|it| it.split_once(':'));
    let api = match (head.method, head.uri.path()) {
        (Method::POST, _) if in_path.is_some_and(|(_, verb)| verb == "countTokens") => {
            return Ok(json_response(&json!({"totalTokens": 10})));
        }
        (Method::POST, _) if in_path.is_some() => ModelApi::Gemini,
        (Method::POST, "/v1/chat/completions") => ModelApi::Chat,
        (Method::POST, "/v1/messages") => ModelApi::Messages,
        (Method::POST, "/v1/responses") => ModelApi::Responses,
        (Method::POST, "/v1/messages/count_tokens") => {
            return Ok(json_response(&json!({"input_tokens": 10})));
        }
        _ => return Ok(refusal(ModelApi::Messages, &Failure::passing(StatusCode::NOT_FOUND))),
    };
    Ok(respond(api, in_path, body, state).await.unwrap_or_else(|failure| refusal(api, &failure)))
}

async fn respond(
    api: ModelApi,
    in_path: Option<(&str, &str)>,
    raw: Bytes,
    state: Arc<State>,
) -> Result<Response, Failure> {
    let not_json = |error: &dyn std::error::Error| {
        Failure::bad_request(format!("the body is not JSON: {error}"))
    };
    let raw = String::from_utf8(raw.into()).map_err(|error| not_json(&error))?;
    let body: Value = serde_json::from_str(&raw).map_err(|error| not_json(&error))?;
    let (model, streams) = match in_path {
        Some((model, verb)) => (model.to_owned(), verb.starts_with("stream")),
        None => (body["model"].as_str().unwrap_or_default().to_owned(), body["stream"] == true),
    };
    let (conversation, tools) = (Conversation::read(&body), Tools::read(&body));
    state.record(Request::new(api, &model, &conversation, &tools, raw));
    let reply = script::reply(api, &conversation, &tools, &state)?;

    let (client, mut chunks) = mpsc::channel(4);
    if !streams {
        drop(chunks);
        return Ok(json_response(&perform(api, reply, &model, Events::new(client), &state).await));
    }
    tokio::spawn(async move {
        tokio::select! {
            _ = perform(api, reply, &model, Events::new(client.clone()), &state) => {}
            () = client.closed() => {}
        }
    });
    let frames = stream::poll_fn(move |context| chunks.poll_recv(context))
        .map(|chunk| Ok(Frame::data(chunk)));
    Ok(typed(Response::new(StreamBody::new(frames).boxed_unsync()), "text/event-stream"))
}

async fn perform(
    api: ModelApi,
    reply: Reply,
    model: &str,
    mut events: Events,
    state: &State,
) -> Value {
    let whole = match api {
        ModelApi::Messages => messages::stream(reply, model, &mut events, state).await,
        ModelApi::Responses => responses::stream(reply, model, &mut events, state).await,
        ModelApi::Chat => chat::stream(reply, model, &mut events, state).await,
        ModelApi::Gemini => gemini::stream(reply, &mut events, state).await,
    };
    events.flush().await;
    whole
}

fn refusal(api: ModelApi, failure: &Failure) -> Response {
    let mut response = json_response(&failure.body(api));
    *response.status_mut() = failure.status;
    failure.add_headers(api, response.headers_mut());
    response
}

fn json_response(body: &Value) -> Response {
    typed(Response::new(Full::from(body.to_string()).boxed_unsync()), "application/json")
}

fn typed(mut response: Response, content_type: &'static str) -> Response {
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
