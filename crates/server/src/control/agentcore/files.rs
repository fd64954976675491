//! The tools `readFiles`, `writeFiles`, `listFiles` and `removeFiles`.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use s3diode_runner::conversation::{Conversation, EntryKind};
use s3diode_types::{Error, ErrorKind, Result, Size};
use tokio_util::sync::CancellationToken;

use super::arguments::NewFile;
use super::result::{Block, Resource, ToolResult};

/// botocore takes no event of over 24 MiB. This many bytes fit in base64, beside the most paths.
const MAX_READ_BYTES: u64 = 16 << 20;
/// JSON can double the size of a text, so above this total every file is sent in base64.
const MAX_READ_BYTES_AS_TEXT: u64 = 10 << 20;
const TEXT: &str = "text/plain";
const BINARY: &str = "application/octet-stream";
/// The media types by which clients tell the files that code most often makes.
const MEDIA_TYPES: [(&str, &str); 9] = [
    (".csv", "text/csv"),
    (".gif", "image/gif"),
    (".html", "text/html"),
    (".jpeg", "image/jpeg"),
    (".jpg", "image/jpeg"),
    (".json", "application/json"),
    (".pdf", "application/pdf"),
    (".png", "image/png"),
    (".svg", "image/svg+xml"),
];

/// A file that cannot be read makes the result an error, and the other files are still in the result.
pub fn read(conversation: &mut Conversation, paths: &[String]) -> Result<ToolResult> {
    let mut files = Vec::new();
    let mut failures = Vec::new();
    let mut total_bytes = 0;
    for path in paths {
        match read_whole(conversation, path, MAX_READ_BYTES - total_bytes) {
            Ok(bytes) => {
                total_bytes += bytes.len() as u64;
                files.push((path, bytes));
            }
            Err(error) if error.kind == ErrorKind::NotFound => failures.push(format!(
                "{path} is no regular file in the work folder, and no output"
            )),
            Err(error) if matches!(error.kind, ErrorKind::Limit | ErrorKind::Conflict) => {
                failures.push(error.to_string());
            }
            Err(error) => return Err(error),
        }
    }

    let mut result = ToolResult::default();
    for (path, bytes) in files {
        let resource = resource_of(path, &bytes, total_bytes <= MAX_READ_BYTES_AS_TEXT);
        result.content.push(Block::Resource { resource });
    }
    for failure in failures {
        result.add_failure(&failure);
    }
    Ok(result)
}

fn read_whole(conversation: &mut Conversation, path: &str, max_bytes: u64) -> Result<Vec<u8>> {
    let start = conversation.download(path, 0, 1)?;
    if start.size > max_bytes {
        let error = Error::limit(format!(
            "{path} has {}, and one call reads at most {} in all",
            Size(start.size),
            Size(MAX_READ_BYTES)
        ));
        return Err(error.help("read fewer files at a time, or have the code split the file"));
    }
    let whole = conversation.read(path, 0, start.size)?;
    if whole.etag != start.etag || whole.bytes.len() as u64 != start.size {
        let error = Error::conflict(format!("{path} changed while it was read"));
        return Err(error.help("wait until its writer is done"));
    }
    Ok(whole.bytes)
}

fn resource_of(path: &str, bytes: &[u8], may_be_text: bool) -> Resource {
    let uri = uri_of(path);
    let known = MEDIA_TYPES.iter().find(|(end, _)| path.ends_with(end));
    let media_type = known.map(|(_, media_type)| *media_type);
    if may_be_text
        && let Ok(text) = str::from_utf8(bytes)
        && !bytes.iter().any(is_long_in_json)
    {
        return Resource::Text {
            uri,
            mime_type: media_type.unwrap_or(TEXT),
            text: text.to_owned(),
        };
    }
    Resource::Blob {
        uri,
        mime_type: media_type.unwrap_or(BINARY),
        blob: STANDARD.encode(bytes),
    }
}

/// Whether JSON may spell the byte with six characters.
fn is_long_in_json(byte: &u8) -> bool {
    *byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r')
}

/// Clients get the path back by removing `file://`, and decode nothing. So nothing is encoded.
fn uri_of(path: &str) -> String {
    if path.starts_with("s3://") {
        return path.to_owned();
    }
    let path = path.trim_start_matches("./").trim_start_matches('/');
    format!("file:///{path}")
}

/// A failure is an exception, because the SDK's `upload_file` never looks at a result.
pub fn write(conversation: &mut Conversation, files: &[NewFile]) -> Result<ToolResult> {
    for file in files {
        let incoming = conversation.begin_upload(&file.path)?;
        let incoming = incoming.append(&file.bytes)?;
        conversation.finish_upload(incoming)?;
    }
    let text = format!("Successfully wrote all {} files", files.len());
    Ok(ToolResult::saying(text))
}

pub fn list(
    conversation: &mut Conversation,
    path: &str,
    cancel: &CancellationToken,
) -> Result<ToolResult> {
    let folder = if path.is_empty() { "." } else { path };
    let mut result = ToolResult::default();
    let listing = match conversation.list_folder(folder, cancel)? {
        Ok(listing) => listing,
        Err(cause) => {
            result.add_failure(&format!("cannot list {folder}: {cause}"));
            return Ok(result);
        }
    };
    let listed = listing.entries.len();
    for entry in listing.entries {
        let (description, size) = match entry.kind {
            EntryKind::File => ("File", Some(entry.bytes)),
            EntryKind::Folder => ("Directory", None),
            EntryKind::Other => ("File", None),
        };
        let path_of_entry = format!("{}/{}", folder.trim_end_matches('/'), entry.name);
        result.content.push(Block::ResourceLink {
            uri: uri_of(&path_of_entry),
            name: entry.name,
            description,
            size,
        });
    }
    if listing.has_more {
        result.add_failure(&format!(
            "{folder} has more entries than these {listed}; list the rest with a command"
        ));
    }
    Ok(result)
}

pub fn remove(
    conversation: &mut Conversation,
    paths: &[String],
    cancel: &CancellationToken,
) -> Result<ToolResult> {
    let outcomes = conversation.remove_files(paths, cancel)?;
    let mut result = ToolResult::default();
    for (path, outcome) in paths.iter().zip(outcomes) {
        if let Err(cause) = outcome {
            result.add_failure(&format!("cannot remove {path}: {cause}"));
        }
    }
    if !result.is_error {
        result.add_text(format!("Successfully removed all {} files", paths.len()));
    }
    Ok(result)
}
