//! Answering a call, with text for a model and the same as JSON for a program.

use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use s3diode_engine::CancellationToken;
use s3diode_runner::conversation::{
    Command, Conversation, Language, MAX_IMAGE_BYTES, MAX_TEXT_BYTES, Reply,
};
use s3diode_types::Error;
use s3diode_types::text::{inert, inert_json, inert_lines};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::mcp::tools::Tools;

pub const DEFAULT_LISTED: usize = 100;
pub const MAX_LISTED: usize = 10_000;
const MAX_FOLDERS: usize = 50;
const MAX_FILES_IN_A_NOTICE: usize = 10;
const MAX_BASE64_BYTES: u64 = 3 << 20;

/// An argument that is not here, such as a variable or a mount, is an error.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    RunPython {
        code: String,
        timeout: Option<f64>,
    },
    RunShell {
        command: String,
        timeout: Option<f64>,
    },
    ListInputs {
        prefix: Option<String>,
        after: Option<String>,
        limit: Option<usize>,
    },
    ListOutputs {
        after: Option<String>,
        limit: Option<usize>,
    },
    ReadOutput {
        url: String,
        offset: Option<u64>,
        base64: Option<bool>,
    },
}

/// A call that had no effect.
#[derive(Debug)]
pub struct Failure {
    kind: &'static str,
    error: Error,
}

type Answer = Result<CallToolResult, Failure>;

impl Failure {
    pub fn new(kind: &'static str, error: Error) -> Self {
        Self { kind, error }
    }

    pub fn not_started(cause: Option<Error>) -> Self {
        Self::new(
            "not-started",
            cause
                .unwrap_or_else(|| Error::interrupted("it was interrupted"))
                .within("the sandbox could not start"),
        )
    }

    pub fn into_result(self) -> CallToolResult {
        let Error { message, help, .. } = &self.error;
        let json = json!({"failure": {"kind": self.kind, "message": message, "help": help}});
        result(
            vec![ContentBlock::text(inert(&format!(
                "s3diode: {}",
                self.error
            )))],
            "failure",
            json,
            true,
        )
    }
}

impl Call {
    /// `None` if there is no such tool.
    pub fn parse(name: &str, arguments: JsonObject) -> Option<Result<Self, Failure>> {
        let refuse = |cause| {
            Failure::new(
                "bad-request",
                Error::invalid(format!("wrong arguments: {cause}")),
            )
        };
        let is_tool = [
            "run_python",
            "run_shell",
            "list_inputs",
            "list_outputs",
            "read_output",
        ]
        .contains(&name);
        is_tool.then(|| serde_json::from_value(json!({name: arguments})).map_err(refuse))
    }

    pub fn answer(
        self,
        conversation: &mut Conversation,
        tools: &Tools,
        cancel: &CancellationToken,
    ) -> Answer {
        let (language, code, seconds) = match self {
            Self::RunPython { code, timeout } => (Language::Python, code, timeout),
            Self::RunShell { command, timeout } => (Language::Shell, command, timeout),
            Self::ListInputs {
                prefix,
                after,
                limit,
            } => {
                return Ok(inputs(
                    conversation,
                    &prefix.unwrap_or_default(),
                    after,
                    page(limit),
                ));
            }
            Self::ListOutputs { after, limit } => {
                return outputs(conversation, tools, after, page(limit));
            }
            Self::ReadOutput {
                url,
                offset,
                base64,
            } => {
                return read(
                    conversation,
                    &url,
                    offset.unwrap_or(0),
                    base64 == Some(true),
                );
            }
        };
        let wish = seconds
            .filter(|seconds| *seconds > 0.0)
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let command = Command {
            language,
            code,
            timeout: wish.map_or(tools.timeout, |wish| wish.min(tools.timeout)),
        };
        command
            .check()
            .map_err(|error| Failure::new("bad-request", error))?;
        conversation
            .run(&command, cancel)
            .map(|reply| ran(&reply))
            .map_err(|error| Failure::new("ended", error))
    }
}

fn page(limit: Option<usize>) -> usize {
    limit.unwrap_or(DEFAULT_LISTED).clamp(1, MAX_LISTED)
}

/// The host's own words have a block to themselves, and every other block starts with a label of the host's.
fn ran(reply: &Reply) -> CallToolResult {
    let mut notices = Vec::from_iter(reply.exit_code.map(|code| format!("exit code {code}")));
    notices.extend(reply.notices.iter().cloned());
    if !reply.work_files.is_empty() {
        let paths = Vec::from_iter(
            reply
                .work_files
                .iter()
                .take(MAX_FILES_IN_A_NOTICE)
                .map(|file| format!("{:?}", file.path)),
        );
        let more = if reply.work_files.len() > paths.len() {
            " and more"
        } else {
            ""
        };
        notices.push(format!(
            "files in the work folder, which stay with the run and are not outputs: {}{more}",
            paths.join(", ")
        ));
    }
    notices.extend(
        reply
            .truncated
            .then(|| "long text was cut; print less, or write it to a file".to_owned()),
    );
    let traceback = reply.error.as_ref().map(|error| &error.traceback);
    let parts = [
        ("stdout", Some(&reply.stdout)),
        ("stderr", Some(&reply.stderr)),
        ("value", reply.value.as_ref()),
        ("error", traceback),
    ];
    let parts = parts.into_iter().filter_map(|(label, text)| {
        Some(format!(
            "{label}:\n{}",
            inert_lines(text.filter(|text| !text.is_empty())?)
        ))
    });
    let mut blocks = Vec::from_iter(parts.map(ContentBlock::text));
    blocks.extend(
        reply
            .images
            .iter()
            .map(|png| ContentBlock::image(STANDARD.encode(png), "image/png")),
    );
    notices.extend(
        (blocks.is_empty() && notices.is_empty()).then(|| "done, with no output".to_owned()),
    );
    if !notices.is_empty() {
        blocks.insert(
            0,
            ContentBlock::text(format!("s3diode: {}", inert(&notices.join(". ")))),
        );
    }
    result(blocks, "reply", json!(reply), !reply.ok)
}

fn inputs(
    conversation: &Conversation,
    prefix: &str,
    after: Option<String>,
    limit: usize,
) -> CallToolResult {
    let path_of = |text: &str| {
        ["s3://", "/in/"]
            .iter()
            .find_map(|start| text.strip_prefix(start))
            .unwrap_or(text)
            .to_owned()
    };
    let (prefix, after) = (path_of(prefix), after.as_deref().map(path_of));
    let from = |start: &str| {
        let below = conversation
            .inputs()
            .from(start.max(prefix.as_str()))
            .take_while(|one| one.path.starts_with(&prefix));
        below.filter(|one| !one.path.ends_with('/') || one.size > 0)
    };
    let mut rest =
        from(after.as_deref().unwrap_or_default()).filter(|one| Some(one.path) != after.as_deref());
    let objects = Vec::from_iter(
        rest.by_ref()
            .take(limit)
            .map(|one| json!({"url": format!("s3://{}", one.path), "bytes": one.size})),
    );
    let next = rest.next().and(objects.last()).map(|last| &last["url"]);
    let mut json = json!({"run": conversation.id(), "objects": objects, "next": next});
    if let (Some(_), None, Some(first), Some(last)) =
        (next, &after, from("").next(), from("").last())
    {
        // The folders below the one that they are all in.
        let shared = first
            .path
            .bytes()
            .zip(last.path.bytes())
            .take_while(|(one, other)| one == other)
            .count();
        let root = first.path.as_bytes()[..shared]
            .iter()
            .rposition(|byte| *byte == b'/')
            .map_or(0, |at| at + 1);
        let mut folders = Vec::<(&str, u64, u64)>::new();
        for one in from("") {
            let Some(end) = one.path[root..].find('/') else {
                continue;
            };
            let (folder, has_room) = (&one.path[..=root + end], folders.len() < MAX_FOLDERS);
            match folders.last_mut() {
                Some((known, objects, bytes)) if *known == folder => {
                    (*objects, *bytes) = (*objects + 1, *bytes + one.size)
                }
                _ => folders.extend(has_room.then_some((folder, 1, one.size))),
            }
        }
        let folder = |(path, objects, bytes)| json!({"url": format!("s3://{path}"), "objects": objects, "bytes": bytes});
        (json["total"], json["folders"]) = (
            json!(from("").count()),
            folders.into_iter().map(folder).collect(),
        );
    }
    listing("inputs", json)
}

fn outputs(
    conversation: &mut Conversation,
    tools: &Tools,
    after: Option<String>,
    limit: usize,
) -> Answer {
    let all = conversation
        .outputs()
        .map_err(|error| Failure::new("failed", error))?;
    let rest = &all[all.partition_point(|one| Some(one.url.to_string()) <= after)..];
    let (objects, later) = rest.split_at(limit.min(rest.len()));
    let refused = || all.iter().filter(|one| one.refused.is_some());
    let mut deletes = conversation
        .deletes()
        .map_err(|error| Failure::new("failed", error))?;
    let total_deletes = deletes.len();
    let refused_deletes = deletes.iter().filter(|one| one.refused.is_some()).count();
    // There is only one page of these, so those that need attention come first.
    deletes.sort_by_key(|one| one.refused.is_none());
    deletes.truncate(limit);
    let mut work_files = conversation.work_files();
    work_files.truncate(limit);
    Ok(listing(
        "outputs",
        json!({
            "objects": objects,
            "next": later.first().and(objects.last()).map(|last| &last.url),
            "total": all.len(),
            "refused": refused().count() + refused_deletes,
            "first_refused": refused().next(),
            "deletes": deletes,
            "total_deletes": total_deletes,
            "work_files": work_files,
            "writable": tools.writable(conversation.id()),
        }),
    ))
}

/// A part of an output or of a work file.
struct Piece {
    bytes: Vec<u8>,
    /// Of the whole.
    size: u64,
    /// It changes whenever the whole does.
    etag: String,
}

fn piece(conversation: &Conversation, name: &str, offset: u64) -> io::Result<Option<Piece>> {
    let mut bytes = Vec::new();
    if let Some(url) = conversation.url_of(name).or_else(|| name.parse().ok()) {
        let Some(mut object) =
            conversation.read(&url, offset..offset.saturating_add(MAX_BASE64_BYTES))
        else {
            return Ok(None);
        };
        object.read_to_end(&mut bytes)?;
        return Ok(Some(Piece {
            bytes,
            size: object.size,
            etag: object.etag,
        }));
    }
    let Some(mut file) = conversation.work_file(name) else {
        return Ok(None);
    };
    let found = file.metadata()?;
    file.seek(SeekFrom::Start(offset.min(found.len())))?;
    file.take(MAX_BASE64_BYTES).read_to_end(&mut bytes)?;
    let etag = format!("{}-{}.{}", found.len(), found.ctime(), found.ctime_nsec());
    Ok(Some(Piece {
        bytes,
        size: found.len(),
        etag,
    }))
}

fn read(conversation: &Conversation, name: &str, offset: u64, is_base64: bool) -> Answer {
    let found =
        piece(conversation, name, offset).map_err(|cause| Failure::new("failed", cause.into()))?;
    let missing = || {
        Error::not_found(format!("there is no output or work file {name:.1100}"))
            .help("list_outputs shows them")
    };
    let Piece { bytes, size, etag } = found.ok_or_else(|| Failure::new("not-found", missing()))?;

    let mut json = json!({"bytes": size, "etag": etag, "offset": offset});
    let head = &bytes[..bytes.len().min(MAX_TEXT_BYTES)];
    let text = head.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // The piece may end inside a character.
    let is_text = !text.contains('\0')
        && head.len() - text.len() <= if head.len() < bytes.len() { 3 } else { 0 };
    let (length, block) = if is_base64 {
        json["base64"] = STANDARD.encode(&bytes).into();
        (bytes.len(), None)
    } else if bytes.starts_with(b"\x89PNG\r\n\x1a\n")
        && offset == 0
        && size <= MAX_IMAGE_BYTES as u64
    {
        (
            bytes.len(),
            Some(ContentBlock::image(STANDARD.encode(&bytes), "image/png")),
        )
    } else if is_text {
        json["text"] = text.into();
        (
            text.len(),
            Some(ContentBlock::text(format!(
                "contents:\n{}",
                inert_lines(text)
            ))),
        )
    } else {
        let error = Error::invalid(format!(
            "its {} bytes are not UTF-8 text from here on, nor a small PNG",
            size
        ));
        return Err(Failure::new("bad-request", error.help("read it with code")));
    };
    let next = Some(offset.saturating_add(length as u64)).filter(|end| *end < size);
    let more = next
        .map(|offset| format!("; there is more from the offset {offset}"))
        .unwrap_or_default();
    json["next"] = next.into();
    let status = ContentBlock::text(format!("s3diode: {length} of {} bytes{more}", size));
    Ok(result(
        [status].into_iter().chain(block).collect(),
        "output",
        json,
        false,
    ))
}

fn listing(kind: &str, json: Value) -> CallToolResult {
    result(
        vec![ContentBlock::text(inert_json(&json.to_string()))],
        kind,
        json,
        false,
    )
}

fn result(
    blocks: Vec<ContentBlock>,
    kind: &str,
    mut json: Value,
    is_error: bool,
) -> CallToolResult {
    (json["version"], json["kind"]) = (1.into(), kind.into());
    let mut result = CallToolResult::success(blocks);
    (result.structured_content, result.is_error) = (Some(json), Some(is_error));
    result
}
