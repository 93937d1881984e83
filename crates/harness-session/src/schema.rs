//! Holding an answer to the caller's JSON Schema. Hosts only pass the schema on to the model.

use collab_core::{Code, Error};
use jsonschema::Validator;
use serde_json::Value;

use crate::{Failure, FailureKind, Outcome, nesting};

pub(crate) fn compile(schema: &Value) -> Result<Validator, Error> {
    nesting::check("the output schema", schema)?;
    // Another crate of the same program may have turned on the features that fetch a `$ref`.
    jsonschema::options().offline().build(schema).map_err(|error| {
        Error::new(Code::InvalidArgument, format!("the output schema is not valid: {error}"))
    })
}

/// Fills in a completed turn's `output`, or fails the turn. The text is kept either way.
pub(crate) fn enforce(schema: Option<&Value>, outcome: &mut Outcome) {
    let output = outcome.output.take();
    let Some(schema) = schema.filter(|_| outcome.is_completed()) else { return };
    match validated(schema, output, &outcome.text) {
        Ok(output) => outcome.output = Some(output),
        Err(problem) => outcome.fail(Failure::new(FailureKind::Schema, problem)),
    }
}

/// A model that is only asked for JSON may put it in a code block.
fn unfenced(text: &str) -> &str {
    let inside = || text.trim().strip_prefix("```")?.strip_suffix("```")?.split_once('\n');
    inside().map_or(text, |(_language, json)| json)
}

fn validated(schema: &Value, output: Option<Value>, text: &str) -> Result<Value, String> {
    let output = match output {
        Some(output) => output,
        None => serde_json::from_str(unfenced(text))
            .map_err(|error| format!("the answer is not JSON: {error}"))?,
    };
    nesting::check("the answer", &output).map_err(|error| error.to_string())?;
    let validator = compile(schema).map_err(|error| error.to_string())?;
    if let Err(error) = validator.validate(&output) {
        return Err(format!(
            "the answer breaks the schema at \"{}\": {}",
            error.instance_path(),
            error.masked()
        ));
    }
    Ok(output)
}
