//! How init starts: by itself among the host's libraries, or through the host's loader in an image.
//!
//! An image may have another libc or none, and any library of an image could run its own code in
//! init before init has confined itself. So in an image init uses only copies of the host's files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use s3diode_types::{Context, Error, Result};

use super::INIT;
use super::copy::Copy;

const LIBRARIES: &str = "/.s3diode/lib";

/// What it takes to start init in a sandbox.
#[derive(Debug)]
pub struct Start {
    /// Init's command line inside the sandbox. It must be run with an empty environment.
    pub command: Vec<OsString>,
    /// The files that the command line needs, beside init's own.
    pub copies: Vec<Copy>,
}

/// `program` is s3diode's own file on the host.
pub(super) fn start(program: &Path, is_in_image: bool) -> Result<Start> {
    if !is_in_image || cfg!(target_feature = "crt-static") {
        return Ok(Start {
            command: vec![INIT.into()],
            copies: Vec::new(),
        });
    }
    let mut copies = Vec::new();
    let mut loader = None;
    // The empty name at the start of this list stands for the program.
    let mut objects = OsString::new();
    for (name, path) in libraries_of(program)? {
        let inside = Path::new(LIBRARIES).join(&name);
        if name.as_bytes().starts_with(b"ld-") || name.as_bytes().starts_with(b"ld64.") {
            loader = Some(inside.clone());
        }
        objects.push(":");
        objects.push(&inside);
        copies.push(Copy::open(&path.canonicalize()?, inside)?);
    }
    let loader = loader.ok_or_else(unknown_libraries)?;
    // The loader finds every library in the first folder that it searches. It reads no cache of the
    // image, and follows no search path that is built into a file. The only other file that it
    // reads is `/etc/ld.so.preload`, which `image.rs` never shows.
    let command = vec![
        loader.into(),
        "--inhibit-cache".into(),
        "--inhibit-rpath".into(),
        objects,
        "--library-path".into(),
        LIBRARIES.into(),
        INIT.into(),
    ];
    Ok(Start { command, copies })
}

/// The name and the path of each library that the program loads, and of the loader. Like ldd(1),
/// this has glibc's loader print the list in place of running the program.
fn libraries_of(program: &Path) -> Result<Vec<(OsString, PathBuf)>> {
    if !cfg!(target_env = "gnu") {
        return Err(unknown_libraries());
    }
    let mut command = Command::new(program);
    command.env_clear().env("LD_TRACE_LOADED_OBJECTS", "1");
    command.stdin(Stdio::null()).stderr(Stdio::null());
    let mut child = command
        .stdout(Stdio::piped())
        .spawn()
        .context(|| "cannot list s3diode's own libraries")?;
    let listing = child.stdout.take().map(std::io::read_to_string);
    // The status is lost if the caller of s3diode ignores SIGCHLD, and the listing says enough.
    let _ = child.wait();

    let mut libraries = Vec::new();
    for line in listing.ok_or_else(unknown_libraries)??.lines() {
        // A line is `NAME => PATH (ADDRESS)` or `PATH (ADDRESS)`. A missing library has no address.
        let Some((object, _address)) = line.trim().rsplit_once(" (") else {
            return Err(unknown_libraries());
        };
        let (name, path) = object.split_once(" => ").unwrap_or((object, object));
        // The kernel's own library has no file.
        if path.starts_with('/') {
            let name = Path::new(name).file_name().map(OsStr::to_owned);
            libraries.push((name.ok_or_else(unknown_libraries)?, path.into()));
        }
    }
    Ok(libraries)
}

fn unknown_libraries() -> Error {
    Error::unsupported("cannot tell which libraries s3diode needs to start in an image")
        .help("use a build of s3diode for glibc, or a static build")
}
