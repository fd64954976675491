//! Finding gVisor's program, and what to change when it does not start.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use s3diode_types::{Context, Error, Result};

use crate::view;

/// Like bubblewrap, runsc is never taken from `PATH`.
const SYSTEM_PATHS: [&str; 3] = [
    "/usr/bin/runsc",
    "/usr/local/bin/runsc",
    "/run/current-system/sw/bin/runsc",
];
const INSTALL: &str = "install gVisor's runsc, release 20240729 or later, as with `apt-get install runsc` on Debian 13";
/// What runsc says of an option that came with a later release.
const UNKNOWN_OPTION: &str = "flag provided but not defined";

/// The system's `runsc`, or the one that `S3DIODE_RUNSC` names.
pub fn runsc() -> Result<PathBuf> {
    if let Some(chosen) = std::env::var_os("S3DIODE_RUNSC")
        && !chosen.is_empty()
    {
        let path = PathBuf::from(chosen);
        if path.is_absolute() && view::is_executable(&path) {
            return Ok(path);
        }
        let message = format!(
            "S3DIODE_RUNSC is {}, and not a program's full path",
            path.display()
        );
        return Err(
            Error::invalid(message).help("correct it, or unset it to use the system's runsc")
        );
    }
    for path in SYSTEM_PATHS {
        if view::is_executable(Path::new(path)) {
            return Ok(path.into());
        }
    }
    let error = Error::unsupported("gVisor (runsc) is not in /usr/bin or /usr/local/bin");
    Err(error.help(format!("{INSTALL}, or set S3DIODE_RUNSC to its full path")))
}

/// What the `runsc` at `path` calls itself, as in "runsc version release-20240729.0".
pub fn runsc_version(path: &Path) -> Result<String> {
    let output = Command::new(path)
        .arg("--version")
        .env_clear()
        .output()
        .context(|| format!("cannot run {}", path.display()))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    Ok(printed.lines().next().unwrap_or_default().to_owned())
}

/// runsc starts among an image's files and on the host's kernel. If it needed a loader, the image's
/// own would run there.
pub fn refuse_dynamic(path: &Path) -> Result<()> {
    if is_static(path).context(|| format!("cannot read {}", path.display()))? {
        return Ok(());
    }
    let message = format!(
        "{} is not a static program, so it cannot be used with an image",
        path.display()
    );
    Err(Error::unsupported(message)
        .help("use a build of runsc from gVisor's releases or from Debian"))
}

/// Whether the file is a 64-bit ELF program that names no loader. elf(5) has the offsets.
fn is_static(path: &Path) -> io::Result<bool> {
    let file = File::open(path)?;
    if &read_at(&file, 0)? != b"\x7fELF\x02" {
        return Ok(false);
    }
    let table = u64::from_ne_bytes(read_at(&file, 32)?);
    let entry_bytes = u16::from_ne_bytes(read_at(&file, 54)?);
    let entries = u16::from_ne_bytes(read_at(&file, 56)?);
    for index in 0..u64::from(entries) {
        let offset = table.saturating_add(index * u64::from(entry_bytes));
        if u32::from_ne_bytes(read_at(&file, offset)?) == libc::PT_INTERP {
            return Ok(false);
        }
    }
    Ok(true)
}

fn read_at<const N: usize>(file: &File, offset: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// The error for a guest that ended before it was confined, with what runsc `said`.
pub fn explain(said: &str) -> Error {
    let error = Error::unsupported(format!(
        "gVisor did not start: {}",
        said.replace('\n', "; ")
    ));
    if said.contains(UNKNOWN_OPTION) {
        return error.help(INSTALL);
    }
    error.help(format!(
        "runsc makes user namespaces inside bubblewrap's, which AppArmor or a container's profile may forbid; otherwise {INSTALL}"
    ))
}

/// The most threads that gVisor may have on the host while the code has `guest_tasks`. Each process
/// of the guest takes a host process with a few threads, and gVisor's own grow with the cores.
pub fn host_tasks(guest_tasks: u64) -> u64 {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    guest_tasks
        .saturating_mul(4)
        .saturating_add(256 + 8 * cores)
}
