//! The tools that a model has over HTTP: those of `s3diode mcp`, each with a handle, and two that
//! start and end a conversation.

use std::sync::Arc;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use s3diode_types::{Error, Span};
use serde_json::{Value, json};

use crate::control::hosted::Interpreter;
use crate::mcp::{Call, Failure, Tools, argument, tool};

const START: &str = "start_conversation";
const END: &str = "end_conversation";
const HANDLE: &str = "handle";

#[derive(Clone)]
pub struct Toolset {
    pub interpreter: Arc<Interpreter>,
    pub tools: Arc<Tools>,
    /// The handle that the application has fixed. The model then has only the tools of `s3diode mcp`.
    pub fixed_handle: Option<String>,
}

/// All that a model can ask for over HTTP. The handles have not been checked yet.
pub enum Asked {
    Start,
    End { handle: String },
    Call { handle: String, call: Call },
}

impl Toolset {
    pub fn instructions(&self) -> String {
        let instructions = self.tools.instructions();
        if self.fixed_handle.is_some() {
            return instructions;
        }
        format!("Call {START} once, and give its handle to every other tool. {instructions}")
    }

    pub fn all(&self) -> Vec<Tool> {
        if self.fixed_handle.is_some() {
            return self.tools.all();
        }
        let mut all = vec![self.start_tool()];
        for plain in self.tools.all() {
            all.push(with_handle(plain));
        }
        all.push(with_handle(end_tool()));
        all
    }

    fn start_tool(&self) -> Tool {
        let description = format!(
            "Start a sandbox, and get the handle that every other tool needs. Call this once, and keep the handle: \
             another conversation has none of your variables, files or outputs. A conversation ends after {} \
             without a call, and after {} at the latest.",
            Span(self.interpreter.idle_timeout),
            Span(self.interpreter.lifetime)
        );
        changing_state(tool(START, description, json!({}), &[]))
    }

    /// `None` if there is no such tool.
    pub fn parse(&self, name: &str, mut arguments: JsonObject) -> Option<Result<Asked, Failure>> {
        let handle = match &self.fixed_handle {
            Some(handle) => Ok(handle.clone()),
            None if name == START => return Some(expect_no_more(&arguments, Asked::Start)),
            None if name == END => return Some(parse_end(arguments)),
            None => take_handle(&mut arguments),
        };
        let call = Call::parse(name, arguments)?;
        Some(match (handle, call) {
            (Ok(handle), Ok(call)) => Ok(Asked::Call { handle, call }),
            (Err(failure), _) | (_, Err(failure)) => Err(failure),
        })
    }
}

fn parse_end(mut arguments: JsonObject) -> Result<Asked, Failure> {
    let handle = take_handle(&mut arguments)?;
    expect_no_more(&arguments, Asked::End { handle })
}

fn take_handle(arguments: &mut JsonObject) -> Result<String, Failure> {
    if let Some(Value::String(handle)) = arguments.remove(HANDLE) {
        return Ok(handle);
    }
    let error = Error::invalid("the call has no handle");
    Err(Failure::of(
        error.help(format!("give the handle that {START} returned")),
    ))
}

/// Any other argument, such as a place, is an error.
fn expect_no_more(arguments: &JsonObject, asked: Asked) -> Result<Asked, Failure> {
    let Some(name) = arguments.keys().next() else {
        return Ok(asked);
    };
    let error = Error::invalid(format!("the tool has no argument {name:.80}"));
    Err(Failure::of(error.help("leave it out")))
}

fn end_tool() -> Tool {
    let description = "End the conversation, once you are sure that nobody will ask for more. Its variables are gone \
         then. Its outputs are kept for whoever runs you, and this does not send them anywhere.";
    changing_state(tool(END, description.into(), json!({}), &[]))
}

fn changing_state(tool: Tool) -> Tool {
    let hints = ToolAnnotations::new()
        .read_only(false)
        .destructive(false)
        .open_world(false);
    tool.with_annotations(hints)
}

fn with_handle(mut tool: Tool) -> Tool {
    let schema = Arc::make_mut(&mut tool.input_schema);
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        let description = format!("The handle that {START} returned");
        properties.insert(HANDLE.to_owned(), argument("string", &description));
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.insert(0, HANDLE.into());
    }
    tool
}
