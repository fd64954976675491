//! The tools `executeCode` and `executeCommand`.

use std::time::{Duration, Instant};

use s3diode_runner::conversation::{self, Command, Conversation, Reply, TypeScriptSupport};
use s3diode_types::text::count;
use s3diode_types::{Error, Result};
use tokio_util::sync::CancellationToken;

use super::arguments::{Language, Program};
use super::result::{Structured, ToolResult};

const HOW_TO_GET_NODE: &str =
    "use Python, or have the operator add node to the interpreter's image or mounts";

pub fn execute(
    conversation: &mut Conversation,
    program: Program,
    timeout: Duration,
    cancel: &CancellationToken,
) -> Result<ToolResult> {
    let command = match program.language {
        Language::Python => Command {
            language: conversation::Language::Python,
            code: program.code,
            timeout,
        },
        Language::JavaScript => {
            let node = node_for_javascript(conversation, cancel)?;
            piped_to(node, &program.code, timeout)
        }
        Language::TypeScript => {
            let node = node_for_typescript(conversation, cancel)?;
            piped_to(node, &program.code, timeout)
        }
    };
    // Code that is refused must not cost the caller its variables.
    command.check()?;
    // Each program for node has a new process anyway.
    if program.clears_context && command.language == conversation::Language::Python {
        conversation.restart_python()?;
    }
    let began = Instant::now();
    let mut reply = conversation.run(&command, None, cancel)?;

    // As in a notebook, the value and the traceback follow what the code has printed.
    if let Some(value) = &reply.value {
        append_lines(&mut reply.stdout, value);
    }
    if let Some(error) = &reply.error {
        append_lines(&mut reply.stderr, &error.traceback);
    }
    // AgentCore leaves out the last line break of code's output, but not of a command's.
    for text in [&mut reply.stdout, &mut reply.stderr] {
        if text.ends_with('\n') {
            text.pop();
        }
    }
    Ok(result_of(reply, began.elapsed()))
}

pub fn execute_command(
    conversation: &mut Conversation,
    code: String,
    timeout: Duration,
    cancel: &CancellationToken,
) -> Result<ToolResult> {
    let command = Command {
        language: conversation::Language::Shell,
        code,
        timeout,
    };
    let began = Instant::now();
    let reply = conversation.run(&command, None, cancel)?;
    Ok(result_of(reply, began.elapsed()))
}

fn node_for_javascript(
    conversation: &mut Conversation,
    cancel: &CancellationToken,
) -> Result<&'static str> {
    if !conversation.has_node(cancel)? {
        let message = "this interpreter does not offer javascript, since it has no node";
        return Err(Error::invalid(message).help(HOW_TO_GET_NODE));
    }
    Ok("node")
}

fn node_for_typescript(
    conversation: &mut Conversation,
    cancel: &CancellationToken,
) -> Result<&'static str> {
    match conversation.typescript_support(cancel)? {
        TypeScriptSupport::Strips => {
            Ok("node --disable-warning=ExperimentalWarning --input-type=module-typescript")
        }
        TypeScriptSupport::Transforms => Ok(
            "node --disable-warning=ExperimentalWarning --input-type=module-typescript --experimental-transform-types",
        ),
        TypeScriptSupport::None => {
            let message =
                "this interpreter does not offer typescript, since it has no node that can run it";
            Err(Error::invalid(message).help(HOW_TO_GET_NODE))
        }
    }
}

/// The shell command that gives `code` to `node` as its standard input.
fn piped_to(node: &str, code: &str, timeout: Duration) -> Command {
    let quoted = code.replace('\'', r"'\''");
    Command {
        language: conversation::Language::Shell,
        code: format!("printf %s '{quoted}' | {node}"),
        timeout,
    }
}

fn append_lines(text: &mut String, lines: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(lines);
}

/// Clients read the first block as the output, so there always is one, and s3diode's words come last.
fn result_of(mut reply: Reply, time: Duration) -> ToolResult {
    let mut result = ToolResult::default();
    if !reply.stdout.is_empty() || reply.stderr.is_empty() {
        result.add_text(&reply.stdout);
    }
    if !reply.stderr.is_empty() {
        result.add_text(&reply.stderr);
    }
    if reply.truncated {
        let notice = "long text was cut; print less, or write it to a file";
        reply.notices.push(notice.to_owned());
    }
    // Programs pass a result to `json.dumps`, as AWS's examples do, and that fails on an image's bytes.
    if !reply.images.is_empty() {
        reply.notices.push(format!(
            "the result leaves out {}; save a figure to a file, and fetch that with readFiles",
            count(reply.images.len(), "figure")
        ));
    }
    if !reply.notices.is_empty() {
        result.add_notice(&reply.notices.join(". "));
    }

    result.is_error = !reply.ok;
    let exit_code_of_cell = i32::from(!reply.ok);
    result.structured_content = Some(Structured {
        stdout: reply.stdout,
        stderr: reply.stderr,
        exit_code: Some(reply.exit_code.unwrap_or(exit_code_of_cell)),
        execution_time: Some(time.as_secs_f64()),
        ..Structured::default()
    });
    result
}
