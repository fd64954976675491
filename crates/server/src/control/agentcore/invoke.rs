//! Invoking a tool in its session's turn, and sending the one event with the result.
//!
//! Some clients never read the stream, and take the answer's head as the sign that the work is done.
//! So the head waits for the result, and the work goes on if the client hangs up. But a client that
//! waits too long for the head sends its request again, which would run the code twice. So slow work
//! gets its head early, and then events that keep the stream alive.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use futures_util::stream;
use http::request::Parts;
use s3diode_runner::conversation::Conversation;
use s3diode_types::{Error, ErrorKind, Result};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::arguments::{Invocation, Tool};
use super::body::{Body, Room};
use super::fault::Fault;
use super::result::ToolResult;
use super::sessions::Sessions;
use super::{code, events, files, session_id, tasks};

/// The longest that a client hears nothing. boto3 gives up after a minute, and some proxies after half.
const MAX_SILENCE: Duration = Duration::from_secs(20);

/// The work of an invocation, which ends with the event that has the result.
type Work = JoinHandle<Result<Vec<u8>>>;

pub async fn invoke(sessions: &Sessions<'_>, head: &Parts, body: Body) -> Result<Response, Fault> {
    let run = session_id::in_header(head)?;
    if sessions.find(&run).await?.has_expired() {
        let error = Error::of_kind(ErrorKind::Gone, "the session has timed out");
        return Err(error
            .help("its outputs are kept; start another session")
            .into());
    }
    let fleet = sessions.fleet;
    let hosted = fleet.conversations.get(sessions.tenant, &run).await?;
    let parsing = spawn_blocking(move || parse(body));
    let (tool, room) = parsing.await.map_err(Error::bug)??;

    let time_limit = hosted.interpreter.command_timeout;
    let in_turn = move |conversation: &mut Conversation, cancel: &CancellationToken| {
        let _held_during_the_work = room;
        let result = use_tool(tool, conversation, time_limit, cancel)?;
        events::result(&result)
    };
    let mut work: Work = fleet
        .tasks
        .spawn(async move { hosted.in_turn(in_turn).await });
    let stream = match timeout(MAX_SILENCE, &mut work).await {
        Ok(joined) => axum::body::Body::from(joined.map_err(Error::bug)??),
        Err(_elapsed) => axum::body::Body::from_stream(stream::unfold(Some(work), next_event)),
    };
    let headers = [
        ("content-type", events::CONTENT_TYPE.to_owned()),
        (session_id::HEADER, session_id::of(&run)),
    ];
    Ok((headers, stream).into_response())
}

fn parse(body: Body) -> Result<(Tool, Room), Fault> {
    let invocation: Invocation = body.parse()?;
    let room = body.into_room();
    Ok((invocation.into_tool()?, room))
}

fn use_tool(
    tool: Tool,
    conversation: &mut Conversation,
    time_limit: Duration,
    cancel: &CancellationToken,
) -> Result<ToolResult> {
    match tool {
        Tool::ExecuteCode(program) => code::execute(conversation, program, time_limit, cancel),
        Tool::ExecuteCommand(line) => code::execute_command(conversation, line, time_limit, cancel),
        Tool::ReadFiles(paths) => files::read(conversation, &paths),
        Tool::ListFiles(path) => files::list(conversation, &path, cancel),
        Tool::RemoveFiles(paths) => files::remove(conversation, &paths, cancel),
        Tool::WriteFiles(new_files) => files::write(conversation, &new_files),
        Tool::StartCommandExecution(line) => tasks::start(conversation, line),
        Tool::GetTask(id) => tasks::get(conversation, &id),
        Tool::StopTask(id) => tasks::stop(conversation, &id),
    }
}

/// One step of the stream of slow work. `work` is `None` once the last event has been sent.
async fn next_event(work: Option<Work>) -> Option<(Result<Vec<u8>>, Option<Work>)> {
    let mut work = work?;
    let last_event = match timeout(MAX_SILENCE, &mut work).await {
        Err(_elapsed) => return Some((events::keep_alive(), Some(work))),
        Ok(Ok(Ok(event))) => Ok(event),
        Ok(Ok(Err(error))) => events::exception(&error.into()),
        Ok(Err(panic)) => events::exception(&Error::bug(panic).into()),
    };
    Some((last_event, None))
}
