//! From a method and a path to one of the five operations, or to a refusal that names what was asked for.

use http::Method;
use percent_encoding::percent_decode_str;
use s3diode_types::{Error, Result};

pub const FIRST_SEGMENT: &str = "code-interpreters";

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Start,
    Get,
    List,
    Stop,
    Invoke,
}

impl Operation {
    /// AgentCore's name, which is also the `route` in metrics and logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "StartCodeInterpreterSession",
            Self::Get => "GetCodeInterpreterSession",
            Self::List => "ListCodeInterpreterSessions",
            Self::Stop => "StopCodeInterpreterSession",
            Self::Invoke => "InvokeCodeInterpreter",
        }
    }
}

/// The operation, and the name of the interpreter.
pub fn of(method: &Method, path: &str) -> Result<(Operation, String)> {
    let segments: Vec<&str> = path.split('/').skip(1).take(5).collect();
    let [FIRST_SEGMENT, interpreter, group, verb] = segments[..] else {
        return Err(not_offered(method, &segments));
    };
    let operation = match (method.as_str(), group, verb) {
        ("PUT", "sessions", "start") => Operation::Start,
        ("GET", "sessions", "get") => Operation::Get,
        ("POST", "sessions", "list") => Operation::List,
        ("PUT", "sessions", "stop") => Operation::Stop,
        ("POST", "tools", "invoke") => Operation::Invoke,
        _ => return Err(not_offered(method, &segments)),
    };
    let interpreter = percent_decode_str(interpreter).decode_utf8_lossy();
    Ok((operation, interpreter.into_owned()))
}

fn not_offered(method: &Method, segments: &[&str]) -> Error {
    let of_control_plane = match (method.as_str(), segments) {
        ("PUT", [FIRST_SEGMENT]) => "CreateCodeInterpreter",
        ("POST", [FIRST_SEGMENT]) => "ListCodeInterpreters",
        ("GET", [FIRST_SEGMENT, _]) => "GetCodeInterpreter",
        ("DELETE", [FIRST_SEGMENT, _]) => "DeleteCodeInterpreter",
        _ => {
            // AgentCore's paths start with the name of their feature, such as browsers or memories.
            let path = segments.join("/");
            let error = Error::invalid(format!("s3diode does not offer {method} /{path:.200}"));
            return error.help("it has only the sessions of AgentCore's code interpreter");
        }
    };
    Error::invalid(format!("s3diode does not offer {of_control_plane}"))
        .help("the operator defines each interpreter with `s3diode serve --interpreter`")
}
