//! The table of operations. One entry gives both the route and its part of the OpenAPI document,
//! from the types of its function, so the two cannot disagree.

use axum::{
    Router,
    body::Bytes,
    extract::{Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use collab_core::{Code, Error};
use schemars::{
    JsonSchema, SchemaGenerator, generate::SchemaSettings, transform::RemoveRefSiblings,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::{
    Server,
    call::{Call, Shared},
    page::API,
    refusal::{Refusal, STATUSES},
    sessions, tasks,
};

const JSON: &str = "application/json";

pub(crate) struct Routes {
    router: Router<Shared>,
    paths: Value,
    inputs: SchemaGenerator,
    outputs: SchemaGenerator,
}

/// What an operation answers with.
pub(crate) trait Reply: Send + 'static {
    fn into_response(self) -> Response;
    /// Its `content` in the document.
    fn describe(schemas: &mut SchemaGenerator) -> Value;
}

impl<T: Serialize + JsonSchema + Send + 'static> Reply for T {
    fn into_response(self) -> Response {
        json(&self)
    }

    fn describe(schemas: &mut SchemaGenerator) -> Value {
        json!({JSON: {"schema": schemas.subschema_for::<T>()}})
    }
}

/// An object under the `type` that `collab --json` gives it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Line", description = "")]
pub(crate) struct Line<T> {
    r#type: &'static str,
    #[serde(flatten)]
    object: T,
}

impl<T> Line<T> {
    pub(crate) fn new(r#type: &'static str, object: T) -> Self {
        Self { r#type, object }
    }
}

pub(crate) fn json(value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(body) => ([(header::CONTENT_TYPE, JSON)], body).into_response(),
        Err(error) => {
            Refusal::from(Error::caused(Code::Io, "cannot write JSON", error)).into_response()
        }
    }
}

/// An operation's entry in the document, to add headers to.
pub(crate) struct Entry<'a>(&'a mut Value);

impl Entry<'_> {
    pub(crate) fn header(self, name: &str, description: &str) {
        let header = json!({"name": name, "in": "header", "description": description, "schema": {"type": "string"}});
        self.0["parameters"].as_array_mut().into_iter().for_each(|all| all.push(header.clone()));
    }
}

impl Routes {
    pub(crate) fn all() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        let mut routes = Self {
            router: Router::new(),
            paths: json!({}),
            inputs: settings.clone().with(|it| it.inline_subschemas = true).into_generator(),
            // Generators of clients overlook what stands beside a `$ref`, such as an event's `type`.
            outputs: settings
                .for_serialize()
                .with_transform(RemoveRefSiblings::default())
                .into_generator(),
        };
        sessions::add(&mut routes);
        tasks::add(&mut routes);
        routes
    }

    pub(crate) fn get<I, R, F>(
        &mut self,
        path: &str,
        name: &str,
        summary: &str,
        operation: fn(Call, I) -> F,
    ) -> Entry<'_>
    where
        I: DeserializeOwned + JsonSchema + Send + 'static,
        R: Reply,
        F: Future<Output = Result<R, Refusal>> + Send + 'static,
    {
        let handler = move |State(shared): State<Shared>, request: Request| async move {
            let (call, input) = Call::read(shared, request).await?;
            operation(call, input).await.map(Reply::into_response)
        };
        self.router = std::mem::take(&mut self.router).route(&format!("{API}{path}"), get(handler));
        let (input, content) = (self.inputs.subschema_for::<I>(), R::describe(&mut self.outputs));
        let fields =
            input.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        self.describe("get", path, name, summary, fields, content)
    }

    pub(crate) fn post<I, R, F>(
        &mut self,
        path: &str,
        name: &str,
        summary: &str,
        operation: fn(Call, I) -> F,
    ) -> Entry<'_>
    where
        I: DeserializeOwned + JsonSchema + Send + 'static,
        R: Reply,
        F: Future<Output = Result<R, Refusal>> + Send + 'static,
    {
        let handler = move |State(shared): State<Shared>, request: Request| async move {
            let place = shared.changes.clone().try_acquire_owned();
            let place = place.map_err(|_| Refusal::too_many("changes", Server::MAX_CHANGES))?;
            let (call, input) = Call::read(shared, request).await?;
            // A caller that hangs up must not leave a change half made.
            let change = tokio::spawn(async move { (operation(call, input).await, place) });
            let cut = |error| Error::caused(Code::Io, "the operation was cut short", error);
            change.await.map_err(cut)?.0.map(Reply::into_response)
        };
        self.router =
            std::mem::take(&mut self.router).route(&format!("{API}{path}"), post(handler));
        let (input, content) = (self.inputs.subschema_for::<I>(), R::describe(&mut self.outputs));
        let entry = self.describe("post", path, name, summary, Map::new(), content);
        entry.0["requestBody"] = json!({"required": input.get("required").is_some(), "content": {JSON: {"schema": input}}});
        entry
    }

    fn describe(
        &mut self,
        method: &str,
        path: &str,
        name: &str,
        summary: &str,
        query: Map<String, Value>,
        content: Value,
    ) -> Entry<'_> {
        let parts = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parts = parts.map(|name| {
            json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}})
        });
        let query = query.into_iter().map(|(name, mut schema)| {
            // A query leaves out what JSON would give as null.
            schema["type"] = schema["type"].get(0).unwrap_or(&schema["type"]).clone();
            json!({"name": name, "in": "query", "description": schema["description"], "schema": schema})
        });
        let mut responses = json!({"200": {"description": "Done.", "content": content}});
        for (status, _) in STATUSES {
            responses[status.to_string()] =
                json!({"$ref": format!("#/components/responses/{status}")});
        }
        let entry = &mut self.paths[format!("{API}{path}")][method];
        *entry = json!({
            "operationId": name,
            "summary": summary,
            "parameters": parts.chain(query).collect::<Vec<_>>(),
            "responses": responses,
        });
        Entry(entry)
    }

    pub(crate) fn document(&mut self) -> Value {
        let error = Line::<Error>::describe(&mut self.outputs);
        let refusals = STATUSES.map(|(status, meaning)| {
            (status.to_string(), json!({"description": meaning, "content": error}))
        });
        json!({
            "openapi": "3.1.0",
            "info": {"title": "collab", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "responses": Map::from_iter(refusals),
                "schemas": self.outputs.take_definitions(true),
            },
        })
    }

    pub(crate) fn into_router(mut self) -> Router<Shared> {
        let document = ([(header::CONTENT_TYPE, JSON)], Bytes::from(self.document().to_string()));
        let wrong_method = async || {
            Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                Code::InvalidArgument,
                "this path takes another method",
            )
        };
        self.router
            .route(&format!("{API}/openapi.json"), get(document))
            .method_not_allowed_fallback(wrong_method)
    }
}
