//! Holding an answer to the caller's JSON Schema. Hosts only pass the schema on to the model.

use collab_core::{Code, Error};
use jsonschema::Validator;
use serde_json::Value;

use crate::{Ending, Failure, FailureKind, Outcome};

pub(crate) fn compile(schema: &Value) -> Result<Validator, Error> {
    jsonschema::validator_for(schema).map_err(|error| {
        Error::new(Code::InvalidArgument, format!("the output schema is not valid: {error}"))
    })
}

/// Fills in a completed turn's `output`, or fails the turn. The text is kept either way.
pub(crate) fn enforce(schema: &Value, outcome: &mut Outcome) {
    if outcome.ending != Ending::Completed {
        return;
    }
    match validated(schema, outcome.output.take(), &outcome.text) {
        Ok(output) => outcome.output = Some(output),
        Err(problem) => outcome.fail(Failure::new(FailureKind::Schema, problem)),
    }
}

fn validated(schema: &Value, output: Option<Value>, text: &str) -> Result<Value, String> {
    let output = match output {
        Some(output) => output,
        None => serde_json::from_str(text)
            .map_err(|error| format!("the answer is not JSON: {error}"))?,
    };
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
