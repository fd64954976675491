//! The result of a tool, in the shape of AgentCore's `CodeInterpreterResult`.

use s3diode_types::text::inert;
use serde::Serialize;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult {
    pub content: Vec<Block>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured_content: Option<Structured>,
    pub is_error: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    Resource {
        resource: Resource,
    },
    ResourceLink {
        uri: String,
        name: String,
        description: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        size: Option<u64>,
    },
}

#[derive(Serialize)]
#[serde(
    tag = "type",
    rename_all = "lowercase",
    rename_all_fields = "camelCase"
)]
pub enum Resource {
    Text {
        uri: String,
        mime_type: &'static str,
        text: String,
    },
    Blob {
        uri: String,
        mime_type: &'static str,
        /// The bytes in base64.
        blob: String,
    },
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Structured {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_status: Option<&'static str>,
    pub stdout: String,
    pub stderr: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// AgentCore's reference says milliseconds, but the service itself answers in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_time: Option<f64>,
}

impl ToolResult {
    /// A success whose content is one text.
    pub fn saying(text: impl Into<String>) -> Self {
        let mut result = Self::default();
        result.add_text(text);
        result
    }

    pub fn add_text(&mut self, text: impl Into<String>) {
        self.content.push(Block::Text { text: text.into() });
    }

    /// Adds a block of s3diode's own words. They can quote names that the code chose, so they are escaped.
    pub fn add_notice(&mut self, notice: &str) {
        self.add_text(format!("s3diode: {}", inert(notice)));
    }

    /// Adds a notice that makes the result an error.
    pub fn add_failure(&mut self, notice: &str) {
        self.add_notice(notice);
        self.is_error = true;
    }
}
