//! What may never be shown in a sandbox.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use s3diode_types::{Context, Error, Guarded, Result};

use super::{Exposed, SHARED_MEMORY, WORK};

/// File systems that live on this machine's disks or in its memory. Any other may be a live path
/// outside, so an unknown one is refused.
const LOCAL: [&str; 26] = [
    "bcachefs",
    "btrfs",
    "composefs",
    "ecryptfs",
    "erofs",
    "exfat",
    "ext2",
    "ext3",
    "ext4",
    "f2fs",
    // FUSE, but of local folders only: the root of a rootless container.
    "fuse.fuse-overlayfs",
    "hfsplus",
    "iso9660",
    "jfs",
    "nilfs2",
    "ntfs3",
    "overlay",
    "ramfs",
    "reiserfs",
    "rootfs",
    "squashfs",
    "tmpfs",
    "udf",
    "vfat",
    "xfs",
    "zfs",
];

#[derive(Debug)]
pub(super) struct Guard {
    guarded: Vec<Guarded>,
    /// Each mount point of the host and its type, later ones on top.
    mounts: Vec<(PathBuf, String)>,
}

impl Guard {
    pub fn new(guarded: Vec<Guarded>) -> Result<Self> {
        let table =
            fs::read("/proc/self/mountinfo").context(|| "cannot read /proc/self/mountinfo")?;
        Ok(Self {
            guarded,
            mounts: parse_mounts(&table)?,
        })
    }

    pub fn check_mount(&self, real: &Path) -> Result<()> {
        let narrower = "mount a narrower path that holds only what the code needs";
        if let Some(guarded) = self
            .guarded
            .iter()
            .find(|guarded| guarded.path.starts_with(real))
        {
            return Err(Error::new(format!(
                "it contains {} ({})",
                guarded.what,
                guarded.path.display()
            ))
            .help(narrower));
        }
        if let Some(what) = self.secret(real) {
            return Err(Error::new(format!("it is part of {what}"))
                .help("copy what the code needs to another folder"));
        }
        if [WORK, SHARED_MEMORY]
            .iter()
            .any(|own| Path::new(own).starts_with(real))
        {
            return Err(Error::new("the sandbox has a folder of its own there").help(narrower));
        }
        if !real.is_dir() && !real.is_file() {
            return Err(
                Error::new("it is a socket, FIFO or device, and so a way out")
                    .help("mount files and folders only"),
            );
        }
        match self
            .foreign_at(real)
            .or_else(|| self.foreign_below(real).next())
        {
            Some(mount) => Err(foreign(mount)),
            None => Ok(()),
        }
    }

    /// What `real` is part of, if no part of that may go in.
    pub fn secret(&self, real: &Path) -> Option<&'static str> {
        self.guarded
            .iter()
            .find(|guarded| guarded.covers(real))
            .map(|guarded| guarded.what)
    }

    /// The file system that holds `real`, if it is not a local one.
    pub fn foreign_at(&self, real: &Path) -> Option<&(PathBuf, String)> {
        let holding = self
            .mounts
            .iter()
            .filter(|(point, _)| real.starts_with(point));
        holding
            .max_by_key(|(point, _)| point.as_os_str().len())
            .filter(|(_, kind)| !LOCAL.contains(&kind.as_str()))
    }

    fn foreign_below(&self, real: &Path) -> impl Iterator<Item = &(PathBuf, String)> {
        self.mounts.iter().filter(move |(point, kind)| {
            point != real && point.starts_with(real) && !LOCAL.contains(&kind.as_str())
        })
    }

    /// The points below `real` where something else is mounted, outer ones first.
    pub fn mounts_below(&self, real: &Path) -> Vec<PathBuf> {
        let mut points = Vec::from_iter(self.mounts.iter().map(|(point, _)| point.clone()));
        points.retain(|point| point != real && point.starts_with(real));
        points.sort();
        points.dedup();
        points
    }

    /// The system's folders cannot be refused, so what is guarded or foreign in them is covered up.
    pub fn masks(&self, system: &[Exposed]) -> Result<Vec<PathBuf>> {
        let mut masks = Vec::new();
        for Exposed { real, .. } in system {
            if let Some(mount) = self.foreign_at(real) {
                return Err(foreign(mount).within(format_args!("cannot mount {}", real.display())));
            }
            // Daemon accounts have /bin or /usr/sbin as their home, which holds nothing of theirs.
            let needed = |path: &Path| {
                path.ends_with("sbin") || system.iter().any(|other| other.real.starts_with(path))
            };
            let guarded = self
                .guarded
                .iter()
                .map(|guarded| &guarded.path)
                .filter(|path| path.starts_with(real));
            masks.extend(
                guarded
                    .filter(|path| path.exists() && !needed(path))
                    .cloned(),
            );
            masks.extend(self.foreign_below(real).map(|(point, _)| point.clone()));
        }
        masks.sort();
        masks.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(masks)
    }
}

fn foreign((point, kind): &(PathBuf, String)) -> Error {
    Error::new(format!(
        "{} is a {kind} mount, which may be a live path outside",
        point.display()
    ))
    .help("copy what the code needs to a local disk, or pass it with --in, which freezes it")
}

/// The stand-in for Landlock: refuses a tree that has a FIFO in it.
pub(super) fn refuse_fifos(root: &Path, masks: &[PathBuf]) -> Result<()> {
    let mut folders = Vec::from_iter(root.is_dir().then(|| root.to_owned()));
    while let Some(folder) = folders.pop() {
        // A folder that cannot be entered is closed to the code too; one that only cannot be listed is not.
        let cannot = || format!("cannot search {} for FIFOs", folder.display());
        let entries = match fs::read_dir(&folder) {
            Err(_) if !folder.join(".").exists() => continue,
            other => other.context(cannot)?,
        };
        for entry in entries {
            let entry = entry.context(cannot)?;
            let kind = entry.file_type().context(cannot)?;
            if kind.is_fifo() {
                return Err(Error::new(format!(
                    "{} is a FIFO, and this kernel has no Landlock to close it",
                    entry.path().display()
                ))
                .help(
                    "remove it or mount a narrower path, or use Linux 5.19 or later with Landlock turned on",
                ));
            } else if kind.is_dir() && !masks.contains(&entry.path()) {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}

/// See proc_pid_mountinfo(5).
fn parse_mounts(table: &[u8]) -> Result<Vec<(PathBuf, String)>> {
    let parse = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b' ');
        let point = unescape(fields.nth(4)?);
        Some((
            point,
            String::from_utf8_lossy(fields.skip_while(|field| *field != b"-").nth(1)?).into_owned(),
        ))
    };
    let lines = table
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty());
    lines
        .map(parse)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::bug("a line of /proc/self/mountinfo has no type"))
}

/// Undoes the octal escapes, such as `\040` for a space.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    while let [first, rest @ ..] = field {
        let octal = rest
            .get(..3)
            .filter(|_| *first == b'\\')
            .and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        bytes.push(octal.unwrap_or(*first));
        field = &rest[if octal.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use s3diode_types::Sensitivity;

    use super::*;

    fn guard(guarded: &[(&str, Sensitivity)], table: &str) -> Guard {
        let guarded = guarded.iter().map(|(path, sensitivity)| Guarded {
            path: path.into(),
            what: "it",
            sensitivity: *sensitivity,
        });
        let table = format!("1 0 8:1 / / rw shared:1 - ext4 /dev/sda rw\n{table}");
        Guard {
            guarded: guarded.collect(),
            mounts: parse_mounts(table.as_bytes()).unwrap(),
        }
    }

    #[test]
    fn refuses_a_live_file_system_at_above_or_below_a_mount() {
        for kind in [
            "fuse.s3fs",
            "fuse",
            "nfs4",
            "cifs",
            "9p",
            "virtiofs",
            "autofs",
            "proc",
            "brand-new",
        ] {
            for point in ["/usr", "/usr/share", r"/usr/share/my\040bucket"] {
                let guard = guard(&[], &format!("2 1 0:9 / {point} rw - {kind} x rw\n"));
                let message = guard
                    .check_mount("/usr/share".as_ref())
                    .unwrap_err()
                    .message;
                assert!(
                    message.starts_with(&format!(
                        "{} is a {kind} mount",
                        point.replace(r"\040", " ")
                    )),
                    "{message}"
                );
            }
        }
        let local_on_top = guard(
            &[],
            "2 1 0:9 / /usr rw - nfs x rw\n3 2 0:8 / /usr rw - xfs x rw\n4 1 0:7 / /usr/shared rw - nfs x rw\n",
        );
        assert_eq!(local_on_top.check_mount("/usr/share".as_ref()), Ok(()));
    }

    #[test]
    fn a_part_of_the_home_folder_may_be_mounted_but_no_part_of_a_secret() {
        let (home, secret) = (
            guard(&[("/usr", Sensitivity::Whole)], ""),
            guard(&[("/usr", Sensitivity::Throughout)], ""),
        );
        assert!(
            home.check_mount("/".as_ref()).is_err() && home.check_mount("/usr".as_ref()).is_err()
        );
        assert_eq!(home.check_mount("/usr/share".as_ref()), Ok(()));
        assert!(secret.check_mount("/usr/share".as_ref()).is_err());
    }

    #[test]
    fn masks_what_is_guarded_or_live_in_the_system_folders() {
        let guarded = [
            "/usr/share",
            "/usr/sbin",
            "/usr/bin",
            "/usr/absent",
            "/home",
        ]
        .map(|path| (path, Sensitivity::Whole));
        let guard = guard(
            &guarded,
            "2 1 0:9 / /usr/lib/wsl rw - 9p x rw\n3 1 0:9 / /usr/share/x rw - nfs x rw\n",
        );
        let system = ["/usr", "/usr/bin"].map(|path| Exposed {
            spelled: path.into(),
            real: path.into(),
        });
        assert_eq!(
            guard.masks(&system).unwrap(),
            ["/usr/lib/wsl", "/usr/share"].map(PathBuf::from)
        );
    }
}
