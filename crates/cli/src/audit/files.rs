//! Finds the files that the audit reads, from the paths on the command line.
//!
//! A file that is named has to be an input. A folder also holds other files, so each of its files
//! is read, named as passed over, or, if it might describe a sandbox, made a doubt.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use s3diode_audit::{File, Node, is_input};
use s3diode_types::text::{count, read_file};
use s3diode_types::{Context, Error, Result, expand_tilde};
use walkdir::WalkDir;

const MAX_FILE_BYTES: u64 = 256 << 20;
/// The most text that all the folders together may hold.
const MAX_FOLDER_BYTES: usize = 1 << 30;
const MAX_FOLDER_ENTRIES: usize = 100_000;
/// A note names this many of the files that were passed over, and counts the rest.
const MAX_NAMED: usize = 20;

/// A file with one of these anywhere after its first dot, or with no dot, is opened.
const DATA_EXTENSIONS: [&str; 11] = [
    "cf", "cfn", "json", "jsonl", "out", "template", "tfstate", "tftpl", "txt", "yaml", "yml",
];
/// These folders hold other people's code. Hidden folders, such as `.terraform`, hold that or
/// copies of the inputs.
const DEPENDENCY_FOLDERS: [&str; 3] = ["__pycache__", "node_modules", "site-packages"];
/// A file that is not an input, and whose lower-case text has one of these, may still describe a
/// sandbox or a policy.
const SIGNS_OF_AWS: [&str; 9] = [
    "aws::",
    "arn:aws",
    "amazonaws.com",
    "awstemplateformatversion",
    "\"aws_",
    "\"awscc_",
    "\"statement\"",
    "statement:",
    "terraform_version",
];

#[derive(Debug, Default)]
pub struct Reader {
    /// The name of every file that was read, as the report spells it.
    names: Vec<String>,
    /// The real paths of the same files, so that a folder does not bring one in again.
    seen: HashSet<PathBuf>,
    folder_bytes: usize,
    folder_entries: usize,
}

#[derive(Debug, Default)]
pub struct Found {
    pub files: Vec<File>,
    pub notes: Vec<String>,
    /// Each doubt rules out `contained`.
    pub doubts: Vec<String>,
}

/// What a file in a folder turned out to be.
enum Kind {
    Input {
        file: File,
        is_terraform: bool,
    },
    /// Terraform's source or its binary plan, with the commands that make JSON of it.
    RawTerraform(Error),
    Doubt(String),
    Other,
}

impl Reader {
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// `-` is standard input.
    pub fn file(&mut self, path: &Path) -> Result<File> {
        let path = resolved(path);
        let name = path.display().to_string();
        if path.is_dir() {
            return Err(
                Error::invalid(format!("{name} is a folder")).help("this option takes one file")
            );
        }
        if let Some(refusal) = raw_terraform(&path) {
            return Err(refusal);
        }
        let text = read_file(&path, MAX_FILE_BYTES).context(|| format!("cannot read {name}"))?;
        if is_hcl(&text) {
            return Err(needs_plan(&path));
        }
        self.seen.insert(real_path(&path));
        self.names.push(name.clone());
        Ok(File { name, text })
    }

    /// A file that is named twice is read once.
    pub fn each(&mut self, paths: &[PathBuf]) -> Result<Vec<File>> {
        let mut named = HashSet::new();
        let mut files = Vec::new();
        for path in paths {
            if named.insert(real_path(&resolved(path))) {
                files.push(self.file(path)?);
            }
        }
        Ok(files)
    }

    /// Files and folders. Call it last, so that a folder leaves out the files that options have
    /// named.
    pub fn inputs(&mut self, paths: &[PathBuf]) -> Result<Found> {
        let (folders, files): (Vec<_>, Vec<_>) = paths
            .iter()
            .cloned()
            .partition(|path| resolved(path).is_dir());
        let mut found = Found {
            files: self.each(&files)?,
            ..Found::default()
        };
        for folder in folders {
            self.walk(&resolved(&folder), &mut found)?;
        }
        Ok(found)
    }

    fn walk(&mut self, folder: &Path, found: &mut Found) -> Result<()> {
        let mut passed_over = Vec::new();
        let mut raw = Vec::new();
        let mut planned_folders = HashSet::new();
        let mut has_input = false;
        for path in self.list(folder, &mut passed_over, &mut found.doubts)? {
            if !self.seen.insert(real_path(&path)) {
                has_input = true;
                continue;
            }
            match self.examine(&path)? {
                Kind::Input { file, is_terraform } => {
                    if is_terraform {
                        planned_folders.insert(folder_of(&path).to_owned());
                    }
                    has_input = true;
                    self.names.push(file.name.clone());
                    found.files.push(file);
                }
                Kind::RawTerraform(refusal) => raw.push((path, refusal)),
                Kind::Doubt(doubt) => found.doubts.push(doubt),
                Kind::Other => passed_over.push(path.display().to_string()),
            }
        }

        let mut doubted_folders = HashSet::new();
        let mut planned = Vec::new();
        for (path, refusal) in raw {
            if !has_input {
                return Err(refusal);
            }
            // Outside a plan's own folder, only a shared module is taken to be part of the plan.
            // Any other source may be another stack.
            let is_module = path.components().any(|part| part.as_os_str() == "modules");
            if planned_folders.contains(folder_of(&path))
                || (is_module && !planned_folders.is_empty())
            {
                planned.push(path.display().to_string());
            } else if doubted_folders.insert(folder_of(&path).to_owned()) {
                found.doubts.push(refusal.to_string());
            }
        }
        if !has_input {
            let mut message = format!("{} has no file that the audit can read", folder.display());
            if let Some(doubt) = found.doubts.first() {
                message += &format!(": {doubt}");
            }
            return Err(Error::invalid(message).help(
                "give a folder with templates, `terraform show -json` or the AWS CLI's output",
            ));
        }
        if !planned.is_empty() {
            found.notes.push(format!(
                "the plan or state was read in the place of {}",
                listed(&planned)
            ));
        }
        if !passed_over.is_empty() {
            found
                .notes
                .push(format!("not taken for inputs: {}", listed(&passed_over)));
        }
        Ok(())
    }

    /// The regular files below a folder, in the order of their names.
    fn list(
        &mut self,
        folder: &Path,
        passed_over: &mut Vec<String>,
        doubts: &mut Vec<String>,
    ) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        let mut entries = WalkDir::new(folder)
            .min_depth(1)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter();
        while let Some(entry) = entries.next() {
            self.folder_entries += 1;
            if self.folder_entries > MAX_FOLDER_ENTRIES {
                return Err(
                    Error::limit(format!("{} holds over 100,000 files", folder.display()))
                        .help("name the folders in it that have the inputs"),
                );
            }
            let entry = match entry {
                Ok(entry) => entry,
                // A link back to a folder above leads only to files that are listed anyway.
                Err(cause) if cause.loop_ancestor().is_some() => continue,
                Err(cause) => {
                    doubts.push(format!(
                        "a part of {} cannot be read: {cause}",
                        folder.display()
                    ));
                    continue;
                }
            };
            let path = entry.path();
            if entry.file_type().is_file() {
                files.push(entry.into_path());
            } else if !entry.file_type().is_dir() {
                passed_over.push(path.display().to_string());
            } else if holds_other_code(path) {
                passed_over.push(format!("{}/", path.display()));
                entries.skip_current_dir();
            }
        }
        Ok(files)
    }

    fn examine(&mut self, path: &Path) -> Result<Kind> {
        let name = path.display().to_string();
        if let Some(refusal) = raw_terraform(path) {
            return Ok(Kind::RawTerraform(refusal));
        }
        if let Some(command) = command_that_builds(path) {
            return Ok(Kind::Doubt(format!(
                "{name} belongs to a program that makes resources; {command}"
            )));
        }
        if !may_be_data(path) {
            return Ok(Kind::Other);
        }
        let text = match read_file(path, MAX_FILE_BYTES) {
            Ok(text) => text,
            Err(_) if is_program(path) => return Ok(Kind::Other),
            Err(cause) => return Ok(Kind::Doubt(format!("cannot read {name}: {cause}"))),
        };
        self.folder_bytes += text.len();
        if self.folder_bytes > MAX_FOLDER_BYTES {
            return Err(
                Error::limit(format!("with {name}, the folders hold over 1 GiB of text"))
                    .help("name the files or the smaller folders that have the inputs"),
            );
        }
        Ok(kind_of(File { name, text }))
    }
}

fn kind_of(file: File) -> Kind {
    let File { name, text } = &file;
    let documents = match Node::all_in(name, text.clone()) {
        Ok(documents) => documents,
        Err(cause) if has_sign_of_aws(text) || starts_like_cli_output(text) => {
            return Kind::Doubt(format!(
                "this may be an input, and it cannot be read: {cause}"
            ));
        }
        Err(_) => return Kind::Other,
    };
    let any_has = |key| documents.iter().any(|document| document.get(key).is_some());
    // A guess could put a Deny on a role that does not have it.
    if any_has("Statement") || any_has("PolicyVersion") {
        return Kind::Doubt(format!(
            "{name} is a policy that does not say what it is attached to; name it with --identity, \
             --endpoint-policy or --bucket-policy, or move it out of the folder"
        ));
    }
    if documents.iter().any(is_input) {
        let is_terraform = any_has("terraform_version") || any_has("format_version");
        return Kind::Input { file, is_terraform };
    }
    // A saved report or a baseline quotes ARNs, and describes nothing that exists.
    let is_report = any_has("accepted") || (any_has("verdict") && any_has("kind"));
    if has_sign_of_aws(text) && !is_report {
        return Kind::Doubt(format!(
            "{name} is about AWS, and is not an input that the audit knows; if it does not matter, \
             name the other files without it"
        ));
    }
    Kind::Other
}

fn has_sign_of_aws(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    SIGNS_OF_AWS.iter().any(|sign| text.contains(sign))
}

/// An output that is cut short, such as `{"RouteTables": [`, may have no other sign of AWS.
fn starts_like_cli_output(text: &str) -> bool {
    let inside = text.trim_start().strip_prefix('{').unwrap_or_default();
    let key = inside.trim_start().strip_prefix('"').unwrap_or_default();
    key.starts_with(|letter: char| letter.is_ascii_uppercase())
}

fn may_be_data(path: &Path) -> bool {
    let name = file_name(path);
    // Beside its templates, the CDK writes files that only describe them.
    let is_of_cdk = ["manifest.json", "tree.json"].contains(&name.as_str())
        || name.ends_with(".assets.json")
        || name.ends_with(".metadata.json");
    if (is_of_cdk && is_cdk_output(folder_of(path))) || name.ends_with(".tfstate.backup") {
        return false;
    }
    !name.contains('.')
        || name
            .split('.')
            .skip(1)
            .any(|extension| DATA_EXTENSIONS.contains(&extension))
}

fn holds_other_code(folder: &Path) -> bool {
    let name = file_name(folder);
    let is_cdk_asset = name.starts_with("asset.") && is_cdk_output(folder_of(folder));
    name.starts_with('.') || DEPENDENCY_FOLDERS.contains(&name.as_str()) || is_cdk_asset
}

fn is_cdk_output(folder: &Path) -> bool {
    folder.join("cdk.out").is_file()
}

/// What to run first, if the file is the project file of a tool whose resources the audit cannot
/// see until the tool has run.
fn command_that_builds(path: &Path) -> Option<&'static str> {
    match file_name(path).as_str() {
        "cdk.json" if !folder_of(path).join("cdk.out").is_dir() => {
            Some("run `cdk synth`, and audit cdk.out")
        }
        "serverless.yml" | "serverless.yaml" => {
            Some("run `serverless package`, and audit .serverless")
        }
        "pulumi.yaml" | "pulumi.yml" => Some("audit the deployed account, with `s3diode collect`"),
        _ => None,
    }
}

/// The refusal for Terraform's source or its binary plan.
fn raw_terraform(path: &Path) -> Option<Error> {
    let name = file_name(path);
    let is_source = [".tf", ".tf.json", ".tofu", ".tofu.json"]
        .iter()
        .any(|end| name.ends_with(end));
    if is_source || name == "terragrunt.hcl" {
        return Some(needs_plan(path));
    }
    // A binary plan is a zip file, whose first member's name starts at byte 30.
    let start = first_bytes(path);
    if start.starts_with(b"PK\x03\x04") && start.ends_with(b"tfplan") {
        let chdir = chdir_option(path);
        let plan = quoted(&path.file_name().unwrap_or_default().to_string_lossy());
        let help = format!("run `terraform{chdir} show -json {plan} | s3diode audit -`");
        return Some(
            Error::invalid(format!(
                "{} is a plan in Terraform's binary form",
                path.display()
            ))
            .help(help),
        );
    }
    None
}

fn needs_plan(source: &Path) -> Error {
    let name = file_name(source);
    let tool = match name.as_str() {
        "terragrunt.hcl" => {
            format!(
                "terragrunt --working-dir={}",
                quoted(&folder_of(source).to_string_lossy())
            )
        }
        _ if name.contains(".tofu") => format!("tofu{}", chdir_option(source)),
        _ => format!("terraform{}", chdir_option(source)),
    };
    Error::invalid(format!(
        "{} is Terraform source, whose values are known only in a plan",
        source.display()
    ))
    .help(format!(
        "run `{tool} init && {tool} plan -out=tfplan && {tool} show -json tfplan | s3diode audit -`"
    ))
}

/// Terraform's source under another name, or on standard input. It starts with a block such as
/// `resource "a" "b" {`.
fn is_hcl(text: &str) -> bool {
    let is_comment = |line: &str| {
        ["#", "//", "/*", "*"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let Some(line) = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !is_comment(line))
    else {
        return false;
    };
    let Some((word, rest)) = line.split_once(' ') else {
        return false;
    };
    let blocks = [
        "data",
        "locals",
        "module",
        "output",
        "provider",
        "resource",
        "terraform",
        "variable",
    ];
    blocks.contains(&word) && rest.trim_start().starts_with(['"', '{'])
}

/// Whether the file is an executable of Linux (ELF) or of macOS (Mach-O, or a universal binary).
fn is_program(path: &Path) -> bool {
    let start = first_bytes(path);
    [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"]
        .iter()
        .any(|magic| start.starts_with(*magic))
}

/// The start of a file, and nothing for a pipe, which can be read only once. A failure is ignored
/// here, and shows when the whole file is read.
fn first_bytes(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if path.is_file()
        && !path.starts_with("/dev")
        && let Ok(file) = std::fs::File::open(path)
    {
        let _ = file.take(36).read_to_end(&mut start);
    }
    start
}

fn chdir_option(file: &Path) -> String {
    let folder = folder_of(file);
    if folder == "." || folder == "/dev" {
        return String::new();
    }
    format!(" -chdir={}", quoted(&folder.to_string_lossy()))
}

/// Quotes the text as one word of a shell, since users paste these commands.
fn quoted(text: &str) -> String {
    if text
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || "/._-".contains(character))
    {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn listed(names: &[String]) -> String {
    match names.split_at_checked(MAX_NAMED) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {}", first.join(", "), count(rest.len(), "other"))
        }
        _ => names.join(", "),
    }
}

fn resolved(path: &Path) -> PathBuf {
    if path == "-" {
        "/dev/stdin".into()
    } else {
        expand_tilde(path)
    }
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The file's name in lower case.
fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}
