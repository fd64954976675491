//! Taking out the fields in which people keep secrets. Neither audit nor detect reads them.

use serde_json::Value;

/// Removes those fields at any depth of a service's output.
pub fn redact(service: &str, output: &mut Value) {
    let fields: &[&str] = match service {
        "lambda" => &["Environment"],
        "ecs" => &["environment", "command", "entryPoint", "options"],
        "codebuild" => &["environmentVariables", "buildspec", "webhook"],
        "sagemaker" => &[
            "Environment",
            "HyperParameters",
            "ContainerArguments",
            "ContainerEntrypoint",
        ],
        "bedrock-agentcore-control" => &["environmentVariables"],
        _ => return,
    };
    remove(fields, output);
}

fn remove(fields: &[&str], value: &mut Value) {
    match value {
        Value::Object(object) => {
            object.retain(|name, _| !fields.contains(&name.as_str()));
            for inner in object.values_mut() {
                remove(fields, inner);
            }
        }
        Value::Array(items) => {
            for item in items {
                remove(fields, item);
            }
        }
        _ => {}
    }
}
