//! The answers to calls as the control API gives them: one JSON document, without MCP's blocks.

use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use s3diode_types::{Error, Result};
use serde_json::{Value, json};
use tokio::task::JoinError;

use super::answer::{Answer, Failure};

/// The `structuredContent` of an answer, without the `version` and `kind` that every document gets.
pub fn plain_document(outcome: Result<Answer, JoinError>) -> Result<JsonObject> {
    fields_of(result_of_call(outcome)?.structured_content)
}

/// The same for a command. The document also gets what MCP has in blocks: the `images`, and the
/// `text` that a model would read.
pub fn reply_document(outcome: Result<Answer, JoinError>) -> Result<JsonObject> {
    let result = result_of_call(outcome)?;
    let mut texts = Vec::new();
    let mut images = Vec::new();
    for block in result.content {
        match block {
            ContentBlock::Text(block) => texts.push(block.text),
            ContentBlock::Image(block) => {
                images.push(json!({"media_type": block.mime_type, "base64": block.data}));
            }
            _ => return Err(Error::bug("a reply with another kind of block")),
        }
    }
    let mut document = fields_of(result.structured_content)?;
    document.insert("images".to_owned(), images.into());
    document.insert("text".to_owned(), texts.join("\n").into());
    Ok(document)
}

fn result_of_call(outcome: Result<Answer, JoinError>) -> Result<CallToolResult> {
    outcome.map_err(Error::bug)?.map_err(Failure::into_error)
}

fn fields_of(document: Option<Value>) -> Result<JsonObject> {
    let Some(Value::Object(mut fields)) = document else {
        return Err(Error::bug("an answer without a document"));
    };
    fields.remove("version");
    fields.remove("kind");
    Ok(fields)
}
