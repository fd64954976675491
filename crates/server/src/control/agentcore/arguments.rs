//! The body of an invocation, checked and turned into one tool with its arguments.

use std::fmt;
use std::marker::PhantomData;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use s3diode_types::{Error, MAX_KEY_BYTES, Result};
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

/// The most files that one invocation can name.
const MAX_FILES: usize = 1000;
/// There is room for the longest key, behind the longest bucket's name.
const MAX_PATH_BYTES: usize = MAX_KEY_BYTES + 76;

pub enum Tool {
    ExecuteCode(Program),
    ExecuteCommand(String),
    ReadFiles(Vec<String>),
    ListFiles(String),
    RemoveFiles(Vec<String>),
    WriteFiles(Vec<NewFile>),
    StartCommandExecution(String),
    GetTask(String),
    StopTask(String),
}

pub struct Program {
    pub language: Language,
    pub code: String,
    pub clears_context: bool,
}

pub struct NewFile {
    pub path: String,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    #[default]
    Python,
    JavaScript,
    TypeScript,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Invocation {
    name: ToolName,
    arguments: Option<Arguments>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum ToolName {
    ExecuteCode,
    ExecuteCommand,
    ReadFiles,
    ListFiles,
    RemoveFiles,
    WriteFiles,
    StartCommandExecution,
    GetTask,
    StopTask,
}

/// All tools share this shape, and each ignores the other tools' fields. A field that a later
/// AgentCore adds is refused, because its caller may rely on its effect.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Arguments {
    code: Option<String>,
    language: Option<Language>,
    runtime: Option<Runtime>,
    clear_context: Option<bool>,
    command: Option<String>,
    path: Option<String>,
    directory_path: Option<String>,
    paths: Option<Files<String>>,
    content: Option<Files<Content>>,
    task_id: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Runtime {
    Python,
    Nodejs,
    Deno,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Content {
    path: String,
    text: Option<String>,
    blob: Option<String>,
}

impl Invocation {
    pub fn into_tool(self) -> Result<Tool> {
        let given = self.arguments.unwrap_or_default();
        let tool = match self.name {
            ToolName::ExecuteCode => Tool::ExecuteCode(program(given)?),
            ToolName::ExecuteCommand => Tool::ExecuteCommand(required(given.command, "command")?),
            ToolName::ReadFiles => Tool::ReadFiles(paths(given)?),
            ToolName::ListFiles => Tool::ListFiles(folder(given)?),
            ToolName::RemoveFiles => Tool::RemoveFiles(paths(given)?),
            ToolName::WriteFiles => Tool::WriteFiles(new_files(given)?),
            ToolName::StartCommandExecution => {
                Tool::StartCommandExecution(required(given.command, "command")?)
            }
            ToolName::GetTask => Tool::GetTask(required(given.task_id, "taskId")?),
            ToolName::StopTask => Tool::StopTask(required(given.task_id, "taskId")?),
        };
        Ok(tool)
    }
}

fn program(given: Arguments) -> Result<Program> {
    let language = given.language.unwrap_or_default();
    match (language, given.runtime) {
        (_, None)
        | (Language::Python, Some(Runtime::Python))
        | (Language::JavaScript | Language::TypeScript, Some(Runtime::Nodejs)) => {}
        (_, Some(Runtime::Deno)) => {
            let error = Error::invalid("s3diode does not offer the runtime deno");
            return Err(error.help("use the runtime nodejs"));
        }
        (_, Some(Runtime::Python | Runtime::Nodejs)) => {
            let error = Error::invalid("the runtime is not one for the language");
            return Err(error.help("leave the runtime out"));
        }
    }
    Ok(Program {
        language,
        code: required(given.code, "code")?,
        clears_context: given.clear_context.unwrap_or_default(),
    })
}

fn paths(given: Arguments) -> Result<Vec<String>> {
    let Files(paths) = required(given.paths, "paths")?;
    for path in &paths {
        check_path(path)?;
    }
    Ok(paths)
}

/// Some of AgentCore's clients send `directoryPath`, and others `path`.
fn folder(given: Arguments) -> Result<String> {
    let path = given.directory_path.or(given.path).unwrap_or_default();
    check_path(&path)?;
    Ok(path)
}

fn new_files(given: Arguments) -> Result<Vec<NewFile>> {
    let Files(contents) = required(given.content, "content")?;
    let mut files = Vec::new();
    for Content { path, text, blob } in contents {
        check_path(&path)?;
        let bytes = match (text, blob) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(blob)) => STANDARD.decode(blob).map_err(|_| {
                Error::invalid(format!("the blob of {path} is not base64")).help("use an AWS SDK")
            })?,
            _ => {
                let error = Error::invalid(format!("{path} has both text and blob, or neither"));
                return Err(error.help("give one of them"));
            }
        };
        files.push(NewFile { path, bytes });
    }
    Ok(files)
}

fn check_path(path: &str) -> Result<()> {
    if path.len() > MAX_PATH_BYTES || path.chars().any(char::is_control) {
        let error = Error::invalid(format!(
            "a path has a control character, or over {MAX_PATH_BYTES} bytes"
        ));
        return Err(error.help("have the code give the file another name"));
    }
    Ok(())
}

fn required<T>(value: Option<T>, field: &str) -> Result<T> {
    value.ok_or_else(|| {
        Error::invalid(format!("the tool needs {field}")).help("add it to the arguments")
    })
}

/// A list of at most [`MAX_FILES`] items. The count is checked while parsing, because a long list of
/// empty strings would take many times as much memory as its JSON.
struct Files<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Files<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(FilesVisitor(PhantomData))
    }
}

struct FilesVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for FilesVisitor<T> {
    type Value = Files<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Files<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            if items.len() == MAX_FILES {
                let message = format!("a list has over {MAX_FILES} files");
                return Err(de::Error::custom(message));
            }
            items.push(item);
        }
        Ok(Files(items))
    }
}
