//! What this machine offers, and what to change when a sandbox cannot be set up on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use s3diode_types::{Context, Error, Result};

use crate::{inside, sys, unused_id, view};

const INSTALL: &str = "install bubblewrap 0.8 or later, as with `apt-get install bubblewrap` or `dnf install bubblewrap`";

/// A distribution whose bubblewrap is too old has no newer package, so this names another source.
const UPGRADE: &str = "install bubblewrap 0.8 or later beside it: as root, run `micromamba create -p /opt/bubblewrap \
     -c conda-forge bubblewrap` or the same with conda, and then set S3DIODE_BWRAP=/opt/bubblewrap/bin/bwrap";

/// Version 0.7 added `--size`, which limits the writable folders, and 0.8 added `--disable-userns`.
const OLDEST_BUBBLEWRAP: (u32, u32) = (0, 8);
/// What bubblewrap says of an option that came with a later version.
const UNKNOWN_OPTION: &str = "Unknown option";

/// Where systems install bubblewrap. It runs on the host, so it is never taken from `PATH`, where
/// an activated virtual environment comes first.
const SYSTEM_BUBBLEWRAPS: [&str; 4] = [
    "/usr/bin/bwrap",
    "/bin/bwrap",
    "/usr/local/bin/bwrap",
    "/run/current-system/sw/bin/bwrap",
];

/// The system's `bwrap`, or the one that `S3DIODE_BWRAP` names.
pub fn bubblewrap() -> Result<PathBuf> {
    if let Some(chosen) = std::env::var_os("S3DIODE_BWRAP")
        && !chosen.is_empty()
    {
        let path = PathBuf::from(chosen);
        if path.is_absolute() && view::is_executable(&path) {
            return Ok(path);
        }
        return Err(Error::invalid(format!(
            "S3DIODE_BWRAP is {}, and not a program's full path",
            path.display()
        ))
        .help("correct it, or unset it to use the system's bubblewrap (bwrap)"));
    }
    for path in SYSTEM_BUBBLEWRAPS {
        if view::is_executable(Path::new(path)) {
            return Ok(path.into());
        }
    }
    Err(
        Error::unsupported("bubblewrap (bwrap) is not in /usr/bin or /usr/local/bin")
            .help(format!("{INSTALL}, or set S3DIODE_BWRAP to its full path")),
    )
}

/// What the `bwrap` at `path` calls itself, as in "bubblewrap 0.11.0". A version that is too old is
/// an error.
pub fn bubblewrap_version(path: &Path) -> Result<String> {
    let output = Command::new(path)
        .arg("--version")
        .env_clear()
        .output()
        .context(|| format!("cannot run {}", path.display()))?;
    let version = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    if let Some(number) = major_and_minor(&version)
        && number < OLDEST_BUBBLEWRAP
    {
        let message = format!(
            "{version} at {} is too old to keep the code from making user namespaces",
            path.display()
        );
        return Err(Error::unsupported(message).help(UPGRADE));
    }
    Ok(version)
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.strip_prefix("bubblewrap ")?.split('.');
    let major = numbers.next()?.parse().ok()?;
    let minor = numbers.next()?.parse().ok()?;
    Some((major, minor))
}

/// The features of the running kernel on which the confinement depends.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    /// The Landlock ABI version, which is 0 without Landlock.
    pub landlock_abi: i32,
    /// Before Linux 5.14 the limit on processes counted all the processes of a user, also those
    /// outside the sandbox, so init does not set the limit there.
    pub counts_processes_by_namespace: bool,
}

impl Kernel {
    pub fn probe() -> Self {
        let release = rustix::system::uname()
            .release()
            .to_string_lossy()
            .into_owned();
        let mut numbers = release
            .split(|c: char| !c.is_ascii_digit())
            .map(|number| number.parse().unwrap_or(0u32));
        let major = numbers.next().unwrap_or(0);
        let minor = numbers.next().unwrap_or(0);
        Self {
            landlock_abi: sys::landlock_abi(),
            counts_processes_by_namespace: (major, minor) >= (5, 14),
        }
    }

    /// Whether Landlock keeps the code from writing to the host's FIFOs. If not, every mount is
    /// searched for FIFOs before a run.
    pub fn guards_fifos(&self) -> bool {
        inside::guards_fifos(self.landlock_abi)
    }

    /// Whether Landlock keeps the code from connecting to the host's Unix sockets. If not, the code
    /// cannot use Unix sockets even among its own processes, except as connected pairs.
    pub fn guards_sockets(&self) -> bool {
        inside::guards_sockets(self.landlock_abi)
    }
}

/// The error for a sandbox that ended before it was confined, with what bubblewrap or init `said`.
pub(crate) fn explain(bubblewrap: &Path, said: &str, status: ExitStatus) -> Error {
    // An old bubblewrap refuses its command line, so a run that starts need not ask for the version.
    if said.contains(UNKNOWN_OPTION)
        && let Err(error) = bubblewrap_version(bubblewrap)
    {
        return error;
    }
    let cause = if said.is_empty() {
        format!("bwrap ended with {status}")
    } else {
        said.replace('\n', "; ")
    };
    let is_root = unused_id::is_needed();
    Error::unsupported(cause).help(remedy(said, read_setting, is_in_container(), is_root))
}

fn read_setting(path: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned())
}

fn is_in_container() -> bool {
    Path::new("/.dockerenv").exists()
        || Path::new("/run/.containerenv").exists()
        || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

/// The next step for the user. bubblewrap exits with 1 for every failure, so only its words and the
/// kernel's settings tell the causes apart.
fn remedy(
    said: &str,
    read: impl Fn(&str) -> Option<String>,
    in_container: bool,
    is_root: bool,
) -> &'static str {
    let is = |setting: &str, value: &str| {
        read(&format!("/proc/sys/{setting}")).is_some_and(|found| found == value)
    };
    let about_namespaces = [
        "namespace",
        "uid map",
        "gid map",
        "loopback",
        "mount proc",
        "make / slave",
        "pivot_root",
    ];
    if said.contains(UNKNOWN_OPTION) {
        UPGRADE
    } else if said.contains("source path") && is_root {
        "root's sandbox runs as an unused user id, which without CAP_SYS_ADMIN reaches only what everyone can read; \
         move that path, or run s3diode as an ordinary user"
    } else if !about_namespaces.iter().any(|sign| said.contains(sign)) {
        "run `s3diode doctor` to see whether the cause is this machine or this run's mounts"
    } else if is("user/max_user_namespaces", "0") {
        "user namespaces are turned off; turn them on with `sudo sysctl user.max_user_namespaces=15000`"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "user namespaces are turned off; turn them on with `sudo sysctl kernel.unprivileged_userns_clone=1`"
    } else if in_container {
        "the container's profile blocks user namespaces; with Docker, start it with `--security-opt seccomp=unconfined \
         --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces, as on Ubuntu 24.04; allow them for bubblewrap with `sudo apt-get install \
         apparmor-profiles && sudo ln -s /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ \
         && sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`"
    } else {
        "something blocks user namespaces: look for a seccomp profile or RestrictNamespaces= around s3diode, \
         an outer sandbox, or a low user.max_user_namespaces"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_fix_for_each_known_block() {
        let denied = "bwrap: No permissions to create new namespace, likely because the kernel does not allow it";
        let apparmor = ("kernel/apparmor_restrict_unprivileged_userns", "1");
        for (said, (setting, value), in_container, fix) in [
            (
                "bwrap: setting up uid map: Permission denied",
                apparmor,
                false,
                "bwrap-userns-restrict",
            ),
            (
                "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted",
                apparmor,
                false,
                "bwrap-userns-restrict",
            ),
            (denied, apparmor, true, "seccomp=unconfined"),
            (
                "bwrap: Can't mount proc on /newroot/proc: Operation not permitted",
                ("", ""),
                true,
                "systempaths",
            ),
            (
                denied,
                ("kernel/unprivileged_userns_clone", "0"),
                false,
                "unprivileged_userns_clone=1",
            ),
            (
                denied,
                ("user/max_user_namespaces", "0"),
                true,
                "max_user_namespaces=15000",
            ),
            (
                denied,
                ("kernel/unprivileged_userns_clone", "1"),
                false,
                "RestrictNamespaces",
            ),
            (
                "bwrap: Unknown option --disable-userns",
                apparmor,
                false,
                "0.8 or later",
            ),
            (
                "bwrap: Can't mkdir /x: Read-only file system",
                apparmor,
                false,
                "s3diode doctor",
            ),
        ] {
            let read =
                |path: &str| (path == format!("/proc/sys/{setting}")).then(|| value.to_owned());
            assert!(
                remedy(said, read, in_container, false).contains(fix),
                "{said}"
            );
        }
    }
}
