//! Both sides of a confined process's start. Its standard input is a socket, and is all that it can reach.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use s3diode_types::{Context, Error, Result};

use super::child::Child;
use super::limits::Limits;

/// Takes from the calling process whatever the system can take. It is given the socket, which the
/// process has to keep.
pub type Confine = fn(&File) -> Result<()>;

/// Starts this binary under the process name `name`, with `socket` as its standard input.
pub fn spawn(name: &str, limits: Limits, socket: UnixStream) -> io::Result<Child> {
    // In a group of its own, the process does not get a Ctrl-C that is meant for the code.
    Command::new(own_binary()?)
        .arg0(name)
        .arg(limits.memory_bytes.to_string())
        .arg(limits.processor_seconds.to_string())
        .env_clear()
        .process_group(0)
        .stdin(OwnedFd::from(socket))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map(Child)
}

/// On Linux this is the running binary, even after an upgrade has replaced or removed its file.
fn own_binary() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        Ok(PathBuf::from("/proc/self/exe"))
    } else {
        std::env::current_exe()
    }
}

/// In the started process, the socket that leads to s3diode.
pub fn own_socket() -> io::Result<File> {
    Ok(File::from(io::stdin().as_fd().try_clone_to_owned()?))
}

/// The started process calls this before it reads anything from its socket.
pub fn confine_self(socket: &File, confine: Confine) -> Result<()> {
    let limits = Limits {
        memory_bytes: number_argument(1)?,
        processor_seconds: number_argument(2)?,
    };
    limits.impose().context(|| "cannot set its limits")?;
    confine(socket)
}

fn number_argument(position: usize) -> Result<u64> {
    let text = std::env::args_os().nth(position).unwrap_or_default();
    text.to_string_lossy().parse().map_err(Error::bug)
}
