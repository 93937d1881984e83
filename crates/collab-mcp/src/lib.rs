#![doc = include_str!("../README.md")]

use async_trait::async_trait;
use collab_api::Lead;
use collab_core::{Code, Error, SessionId};
use collab_plan::{PlanRunner, Teammate};
use harness_session::{Tools, host::McpServer};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, MetaObject, PaginatedRequestParams, ServerCapabilities, ServerConfig,
        Tool,
    },
    service::RequestContext,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixStream,
};

/// The tools that a [`Worker`](harness_session::Worker) serves to a plan's agents.
#[derive(Debug)]
pub struct TeamTools {
    plans: PlanRunner,
    relay: (String, Vec<String>),
}

impl TeamTools {
    /// `program` and `arguments` start the [relay](harness_session::Tools::relay).
    pub fn new(
        plans: PlanRunner,
        program: impl Into<String>,
        arguments: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self { plans, relay: (program.into(), arguments.into_iter().map(Into::into).collect()) }
    }
}

#[async_trait]
impl Tools for TeamTools {
    fn relay(&self) -> (String, Vec<String>) {
        self.relay.clone()
    }

    async fn serve(&self, session: SessionId, grant: &str, connection: UnixStream) {
        let (input, output) = connection.into_split();
        let served = async {
            Server::Inside(self.plans.teammate(session, grant).await?).run(input, output).await
        };
        if let Err(error) = served.await {
            tracing::warn!(%error, "the session's tools are not served");
        }
    }
}

/// Serves a lead's tools until the client hangs up. The agent is told `store`, so leave secrets out.
pub async fn serve_lead(
    lead: Lead,
    store: &str,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Result<(), Error> {
    Server::Outside(lead.into(), format!("The store is {store}.")).run(input, output).await
}

#[expect(clippy::large_enum_variant, reason = "there is one for a connection")]
enum Server {
    Inside(Teammate),
    /// With a sentence that names the store, since a host may have dropped `COLLAB_STORE`.
    Outside(Box<Lead>, String),
}

impl Server {
    async fn run(
        self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), Error> {
        let running = self.serve((input, output)).await;
        let running =
            running.map_err(|error| Error::caused(Code::Io, "no MCP client came", error))?;
        let ended = running.waiting().await;
        ended.map(drop).map_err(|error| Error::caused(Code::Io, "the MCP server failed", error))
    }
}

fn client(context: &RequestContext<RoleServer>) -> String {
    context.client_info().map(|it| it.name).unwrap_or_default()
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let config = ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(McpServer::OWN, env!("CARGO_PKG_VERSION")));
        match self {
            Self::Inside(_) => config,
            Self::Outside(lead, store) => {
                config.with_instructions(format!("{} {store}", lead.instructions()))
            }
        }
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = match self {
            Self::Inside(teammate) => teammate.tools().to_vec(),
            Self::Outside(lead, _) => (lead.tools(&client(&context)))
                .map_err(|error| ErrorData::internal_error(error.to_string(), None))?,
        };
        // Otherwise Claude Code has the model search for them first.
        let mut meta = MetaObject::new();
        meta.insert("anthropic/alwaysLoad".to_owned(), true.into());
        let listed = |it: collab_plan::Tool| {
            Tool::new(it.name, it.description, it.schema).with_meta(meta.clone())
        };
        Ok(ListToolsResult::with_all_items(tools.into_iter().map(listed).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (tool, arguments) = (&*request.name, request.arguments.unwrap_or_default().into());
        let reply = match self {
            Self::Inside(teammate) => teammate.call(tool, arguments, context.ct.cancelled()).await,
            Self::Outside(lead, store) => {
                let reply =
                    lead.call(&client(&context), tool, arguments, context.ct.cancelled()).await;
                reply
                    .map(|reply| if tool == "status" { format!("{store}\n{reply}") } else { reply })
            }
        };
        Ok(CallToolResponse::from(match reply {
            Ok(reply) => CallToolResult::success(vec![ContentBlock::text(reply)]),
            // Codex shows its model only the text.
            Err(error) => {
                CallToolResult::error(vec![ContentBlock::text(format!("error: {error}"))])
            }
        }))
    }
}
