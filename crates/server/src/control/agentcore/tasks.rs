//! The tools `startCommandExecution`, `getTask` and `stopTask`.

use s3diode_runner::conversation::{Conversation, TaskReport, TaskState};
use s3diode_types::{Error, Result};

use super::result::{Structured, ToolResult};

pub fn start(conversation: &mut Conversation, command: String) -> Result<ToolResult> {
    let id = new_id()?;
    conversation.start_task(id.clone(), command)?;
    let mut result = ToolResult::saying("Successfully started a command execution task");
    // Some frameworks show a model only the text, and the model needs the id to ask for the task.
    result.add_text(format!("taskId: {id}"));
    result.structured_content = Some(Structured {
        task_id: Some(id),
        task_status: Some("submitted"),
        ..Structured::default()
    });
    Ok(result)
}

pub fn get(conversation: &mut Conversation, id: &str) -> Result<ToolResult> {
    let Some(report) = conversation.task(id)? else {
        return Ok(no_such_task(id));
    };
    let is_error = matches!(report.state, TaskState::Exited(exit_code) if exit_code != 0);
    let mut result = result_of(id, report);
    result.is_error = is_error;
    Ok(result)
}

pub fn stop(conversation: &mut Conversation, id: &str) -> Result<ToolResult> {
    let was_running = conversation.stop_task(id)?;
    let Some(report) = conversation.task(id)? else {
        return Ok(no_such_task(id));
    };
    let mut result = result_of(id, report);
    if !was_running {
        result.add_failure("the task cannot be canceled, since it has ended");
    }
    Ok(result)
}

fn result_of(id: &str, report: TaskReport) -> ToolResult {
    let (status, exit_code) = match report.state {
        TaskState::Running => ("working", None),
        TaskState::Exited(0) => ("completed", Some(0)),
        TaskState::Exited(exit_code) => ("failed", Some(exit_code)),
        TaskState::Stopped => ("canceled", None),
    };
    let mut result = ToolResult::saying(format!("Task is {status}"));
    for text in [&report.stdout, &report.stderr] {
        if !text.is_empty() {
            result.add_text(text);
        }
    }
    if !report.notices.is_empty() {
        result.add_notice(&report.notices.join(". "));
    }
    result.structured_content = Some(Structured {
        task_id: Some(id.to_owned()),
        task_status: Some(status),
        stdout: report.stdout,
        stderr: report.stderr,
        exit_code,
        execution_time: Some(report.time.as_secs_f64()),
    });
    result
}

fn no_such_task(id: &str) -> ToolResult {
    let mut result = ToolResult::default();
    result.add_failure(&format!(
        "the session has no task {id:.80}; it keeps only the latest tasks, and none across a restart of the server"
    ));
    result
}

/// An id is random, so that an id from before a restart names no later task.
fn new_id() -> Result<String> {
    let random = getrandom::u64()
        .map_err(|cause| Error::io(format!("cannot get random numbers: {cause}")))?;
    Ok(format!("{random:016x}"))
}
