//! What we send and read, against the schema that the installed Codex generates.

use std::{fs, time::Duration};

use collab_core::TurnId;
use collab_testkit::{McpServer, Sealed};
use harness_session::{
    Decision, Prompt, Settings,
    host::{Host, Start},
};
use host_codex::{
    ApprovalPolicy, Reviewer, Sandbox,
    app_server::{Client, Options, protocol::*},
};
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor, value::Error};
use serde_json::{Value, json};

use crate::support::{Link, codex};

/// The definitions of all the protocol's types, by name.
struct Schema(serde_json::Map<String, Value>);

impl Schema {
    fn generate(sealed: &Sealed) -> Self {
        let folder = sealed.home().join("schema");
        let arguments = ["app-server", "generate-json-schema", "--experimental", "--out"];
        assert!(
            sealed.command("codex").args(arguments).arg(&folder).output().unwrap().status.success()
        );
        let text =
            fs::read_to_string(folder.join("codex_app_server_protocol.schemas.json")).unwrap();
        let mut bundle: Value =
            serde_json::from_str(&text.replace("#/definitions/v2/", "#/definitions/")).unwrap();
        let Value::Object(mut all) = bundle["definitions"].take() else { panic!("no definitions") };
        let Some(Value::Object(second)) = all.remove("v2") else { panic!("no v2 definitions") };
        all.extend(second);
        Self(all)
    }

    fn named(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or_else(|| panic!("the schema has no {name}"))
    }

    /// The schema itself, and all that it refers to or chooses among.
    fn forms<'a>(&'a self, schema: &'a Value) -> Vec<&'a Value> {
        let referred = schema["$ref"].as_str().map(|to| self.named(to.rsplit('/').next().unwrap()));
        let choices =
            ["oneOf", "anyOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array());
        let inner = referred.into_iter().chain(choices.flatten()).flat_map(|it| self.forms(it));
        [schema].into_iter().chain(inner).collect()
    }

    fn words(&self, schema: &Value) -> Vec<Value> {
        self.forms(schema)
            .iter()
            .filter_map(|form| form["enum"].as_array())
            .flatten()
            .cloned()
            .collect()
    }

    fn variant(&self, name: &str, tag: &str, value: &str) -> &Value {
        let tagged = |form: &&Value| self.words(&form["properties"][tag]).contains(&json!(value));
        let found = self.forms(self.named(name)).into_iter().find(tagged);
        found.unwrap_or_else(|| panic!("{name} has no {value}"))
    }

    fn has(&self, schema: &Value, field: &str) -> bool {
        self.forms(schema).iter().any(|form| form["properties"].get(field).is_some())
    }

    /// The fields that the schema does not name. Codex would ignore them in silence.
    fn strays(&self, schemas: &[&Value], value: &Value) -> Vec<String> {
        let forms: Vec<_> = schemas.iter().flat_map(|schema| self.forms(schema)).collect();
        let below =
            |path: &str| forms.iter().filter_map(|form| form.pointer(path)).collect::<Vec<_>>();
        match value {
            Value::Array(all) => {
                all.iter().flat_map(|it| self.strays(&below("/items"), it)).collect()
            }
            Value::Object(fields) if !below("/properties").is_empty() => {
                let check =
                    |(name, value): (&String, _)| match below(&format!("/properties/{name}")) {
                        known if known.is_empty() => vec![name.clone()],
                        known => self.strays(&known, value),
                    };
                fields.iter().flat_map(check).collect()
            }
            _ => Vec::new(),
        }
    }

    fn check(&self, schema: &Value, value: &Value) {
        assert_eq!(self.strays(&[schema], value), [""; 0], "in {value}");
        let whole = json!({"$schema": "http://json-schema.org/draft-07/schema#", "allOf": [schema], "definitions": self.0});
        jsonschema::validate(&whole, value).unwrap_or_else(|error| panic!("{error} in {value}"));
    }
}

/// The names that a derived `Deserialize` reads.
fn fields<T: DeserializeOwned>() -> Vec<String> {
    struct Asker;
    impl<'de> Deserializer<'de> for Asker {
        type Error = Error;
        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            panic!("not a struct")
        }
        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &str,
            fields: &[&str],
            _: V,
        ) -> Result<V::Value, Error> {
            Err(Error::custom(fields.join(" ")))
        }
        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }
    T::deserialize(Asker).err().unwrap().to_string().split(' ').map(str::to_owned).collect()
}

#[test]
fn all_that_we_read_is_in_the_schema() {
    let schema = Schema::generate(&Sealed::new());
    let named = |name| schema.named(name);
    let item = |kind| schema.variant("ThreadItem", "type", kind);
    let told =
        |method| &schema.variant("ServerNotification", "method", method)["properties"]["params"];
    let asked = |method| &schema.variant("ServerRequest", "method", method)["properties"]["params"];
    let by_name = |names: &str| names.split(' ').map(str::to_owned).collect::<Vec<_>>();
    let reads = [
        (by_name("userAgent"), named("InitializeResponse")),
        (by_name("developer_instructions"), named("Config")),
        (fields::<OpenedThread>(), named("ThreadStartResponse")),
        (fields::<OpenedThread>(), named("ThreadResumeResponse")),
        (fields::<OpenedThread>(), named("ThreadForkResponse")),
        (fields::<FoundThread>(), named("ThreadReadResponse")),
        (fields::<FoundThread>(), named("ThreadUnarchiveResponse")),
        (fields::<StartedTurn>(), named("TurnStartResponse")),
        (fields::<Page<Turn>>(), named("ThreadTurnsListResponse")),
        (fields::<Page<Thread>>(), named("ThreadListResponse")),
        (fields::<Page<Value>>(), named("ThreadQueueListResponse")),
        (fields::<Page<Model>>(), named("ModelListResponse")),
        (fields::<AccountStatus>(), named("GetAccountResponse")),
        (fields::<Thread>(), named("Thread")),
        (fields::<Turn>(), named("Turn")),
        (fields::<TurnError>(), named("TurnError")),
        (fields::<Model>(), named("Model")),
        (fields::<EffortOption>(), named("ReasoningEffortOption")),
        (fields::<TokenUsage>(), named("ThreadTokenUsage")),
        (fields::<Tokens>(), named("TokenUsageBreakdown")),
        (fields::<RateLimits>(), named("RateLimitSnapshot")),
        (fields::<RateLimitWindow>(), named("RateLimitWindow")),
        (fields::<FileUpdate>(), named("FileUpdateChange")),
        (by_name("move_path"), named("PatchChangeKind")),
        (
            by_name("writableRoots networkAccess excludeSlashTmp excludeTmpdirEnvVar"),
            named("SandboxPolicy"),
        ),
        (fields::<UserMessage>(), item("userMessage")),
        (fields::<AgentMessage>(), item("agentMessage")),
        (fields::<CommandExecution>(), item("commandExecution")),
        (fields::<FileChange>(), item("fileChange")),
        (fields::<McpToolCall>(), item("mcpToolCall")),
        (fields::<TurnEvent>(), told("turn/started")),
        (fields::<TurnEvent>(), told("turn/completed")),
        (fields::<ItemEvent>(), told("item/started")),
        (fields::<ItemEvent>(), told("item/completed")),
        (fields::<Delta>(), told("item/agentMessage/delta")),
        (fields::<Delta>(), told("item/reasoning/summaryTextDelta")),
        (fields::<Delta>(), told("item/reasoning/textDelta")),
        (fields::<Delta>(), told("item/commandExecution/outputDelta")),
        (fields::<TokenUsageEvent>(), told("thread/tokenUsage/updated")),
        (fields::<ErrorEvent>(), told("error")),
        (fields::<RateLimitsEvent>(), told("account/rateLimits/updated")),
        (fields::<ResolvedEvent>(), told("serverRequest/resolved")),
        (fields::<ThreadEvent>(), told("thread/closed")),
        (fields::<ThreadEvent>(), told("thread/archived")),
        (fields::<CommandApproval>(), asked("item/commandExecution/requestApproval")),
        (fields::<FileChangeApproval>(), asked("item/fileChange/requestApproval")),
        (fields::<PermissionsApproval>(), asked("item/permissions/requestApproval")),
        (fields::<UserInputRequest>(), asked("item/tool/requestUserInput")),
        (fields::<Elicitation>(), asked("mcpServer/elicitation/request")),
        (fields::<UserQuestion>(), named("ToolRequestUserInputQuestion")),
        (fields::<UserOption>(), named("ToolRequestUserInputOption")),
    ];
    for (fields, definition) in reads {
        let missing: Vec<_> =
            fields.iter().filter(|field| !schema.has(definition, field)).collect();
        assert!(missing.is_empty(), "{missing:?} are not in {definition}");
    }

    for word in schema.words(named("TurnStatus")) {
        assert!(
            !matches!(serde_json::from_value(word.clone()).unwrap(), TurnStatus::Other(_)),
            "{word}"
        );
    }
    for word in ["CommandExecutionStatus", "PatchApplyStatus", "McpToolCallStatus"]
        .map(|it| schema.words(named(it)))
        .concat()
    {
        assert!(
            !matches!(serde_json::from_value(word.clone()).unwrap(), ItemStatus::Other(_)),
            "{word}"
        );
    }
    let failures =
        json!(["unauthorized", "usageLimitExceeded", "serverOverloaded", "internalServerError"]);
    for (ours, name) in [
        (json!(Sandbox::ALL), "SandboxMode"),
        (json!(ApprovalPolicy::ALL), "AskForApproval"),
        (json!(Reviewer::ALL), "ApprovalsReviewer"),
        (failures, "CodexErrorInfo"),
    ] {
        assert!(
            ours.as_array().unwrap().iter().all(|word| schema.words(named(name)).contains(word)),
            "{name}"
        );
    }
}

#[tokio::test]
async fn all_that_we_send_meets_the_schema() {
    let (sealed, server) = (Sealed::new(), McpServer::start());
    let script = r#"printf '#!/bin/sh\ntee -a ~/sent | codex "$@"\n' >~/tap && chmod +x ~/tap"#;
    assert!(sealed.command("sh").args(["-c", script]).status().unwrap().success());
    let codex = codex(&sealed).binary(sealed.home().join("tap")).trust_project(true);
    let mcp = sealed.home().join("mcp.json");
    fs::write(&mcp, server.config("kit").to_string()).unwrap();
    let settings =
        Settings::new().model("scripted").effort("low").instructions("rules").mcp_config(&mcp);
    let settings = settings.output_schema(json!({"type": "object"}));

    let mut link = Link::open(&codex, &sealed, Start::New, settings.clone()).await.unwrap();
    for prompt in ["@@run touch x", r#"@@tool mcp__kit__echo {"text":"hi"}"#] {
        let turn = link.send(prompt).await;
        link.decide(Decision::AcceptForSession).await;
        link.outcome(turn).await;
    }
    let image = sealed.home().join("image.gif");
    fs::write(&image, "GIF89a").unwrap();
    let turn = link.send("@@hold drift").await;
    sealed.model().wait_for_prompt("@@hold drift").await;
    link.connection
        .steer(turn, TurnId::random(), &Prompt::new("@@hold steer").image(&image))
        .await
        .unwrap();
    link.connection.interrupt(turn).await.unwrap();
    link.outcome(turn).await;
    link.recorded(TurnId::random()).await;
    let id = link.close().await;
    Link::open(&codex, &sealed, Start::Resume(id.clone()), settings.instructions("other"))
        .await
        .unwrap()
        .close()
        .await;
    codex.set_archived(&id, true).await.unwrap();

    let (client, _) = Client::connect(&codex, Options::new().cwd(sealed.project())).await.unwrap();
    client.request(UnarchiveThread::new(&id)).await.unwrap();
    client.request(ReadThread::new(&id)).await.unwrap();
    client.request(ListThreads::default()).await.unwrap();
    client.request(ReadAccount::default()).await.unwrap();
    client.models().await.unwrap();
    let mut fork = ForkThread::new(&id, ThreadSettings::default());
    fork.last_turn_id = client.history(&id).next().await.unwrap().map(|turn| turn.id);
    let fork = client.request(fork).await.unwrap().thread.id;
    client.shell(&fork, "true", Duration::from_secs(1)).await.unwrap();
    client.stop(proc_group::Grace::default()).await;

    let schema = Schema::generate(&sealed);
    let mut methods = std::collections::BTreeSet::new();
    for line in fs::read_to_string(sealed.home().join("sent")).unwrap().lines() {
        let message: Value = serde_json::from_str(line).unwrap();
        let (definition, value) = match (message["method"].as_str(), &message["result"]) {
            (Some("initialized"), _) => (schema.named("ClientNotification"), &message),
            (Some(method), _) => (schema.variant("ClientRequest", "method", method), &message),
            (None, result) if result.get("decision").is_some() => {
                (schema.named("CommandExecutionRequestApprovalResponse"), result)
            }
            (None, result) => (schema.named("McpServerElicitationRequestResponse"), result),
        };
        schema.check(definition, value);
        methods.extend(message["method"].as_str().map(str::to_owned));
    }
    assert_eq!(methods.len(), 19, "{methods:?}");

    let misspelt = json!({"threadId": "t", "input": [{"type": "text", "txet": ""}]});
    assert_eq!(schema.strays(&[schema.named("TurnStartParams")], &misspelt), ["txet"]);
}
