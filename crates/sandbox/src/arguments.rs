//! bubblewrap's command line: the mounts, links and files that make up the sandbox's file system.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::MemfdFlags;
use s3diode_types::{Context, Result};

use crate::scratch::DiskMounts;
use crate::view::{Copy, HOME, IN, Layout, Mask, OUT, SHARED_MEMORY, TMP, WORK};

/// These files show values that processes outside the sandbox have chosen: the ranges of their
/// `flock` and `fcntl` calls, their keys and their names. So the sandbox sees the files as empty.
const LISTS_OF_THE_HOST: [&str; 5] = [
    "/proc/key-users",
    "/proc/keys",
    "/proc/locks",
    "/proc/sched_debug",
    "/proc/timer_list",
];

/// The code's user and group inside, whoever runs s3diode.
pub const ID: u32 = 1000;
pub const USER: &str = "sandbox";

/// bubblewrap's command line, and the descriptors that it names and has to inherit.
#[derive(Debug)]
pub struct Arguments {
    pub command: Command,
    pub files: Vec<OwnedFd>,
}

impl Arguments {
    /// Later mounts cover earlier ones, so the order here matters.
    pub fn file_system(
        &mut self,
        layout: Layout,
        work_bytes: u64,
        disk: Option<&DiskMounts>,
        host_names: &[String],
    ) -> Result<()> {
        let image = layout.image().map(Path::to_owned);
        // A tmpfs of size 0 would have no limit at all.
        let bytes_in_memory = disk.map_or(work_bytes, |disk| disk.shared_memory_bytes);
        let size = bytes_in_memory.max(1).to_string();
        self.add(["--proc", "/proc", "--dev", "/dev"]);
        self.add(["--size", &size, "--tmpfs", SHARED_MEMORY]);
        match disk {
            Some(disk) => self.paths("--bind", &[&disk.source_of_tmp(), Path::new(TMP)]),
            None => self.add(["--size", &size, "--tmpfs", TMP]),
        }
        self.add(["--dir", WORK, "--dir", HOME]);
        if let Some(inputs) = &layout.inputs {
            self.paths("--ro-bind", &[inputs, Path::new(IN)]);
        }
        if layout.has_out {
            match disk {
                Some(disk) => self.paths("--bind", &[&disk.source_of_out(), Path::new(OUT)]),
                None => self.add(["--size", &size, "--tmpfs", OUT]),
            }
        }

        let mut hosts = format!("127.0.0.1 localhost {USER}\n");
        for name in host_names {
            hosts += &format!("127.0.0.1 {name}\n");
        }
        self.text("/etc/hosts", &hosts)?;
        self.text(
            "/etc/passwd",
            &format!("{USER}:x:{ID}:{ID}::{HOME}:/bin/sh\n"),
        )?;
        self.text("/etc/group", &format!("{USER}:x:{ID}:\n"))?;
        self.text(
            "/etc/nsswitch.conf",
            "passwd: files\ngroup: files\nhosts: files\n",
        )?;
        for (path, text) in &layout.texts {
            self.text(path, text)?;
        }

        for copy in layout.system_files {
            self.copy(copy);
        }
        for (source, path) in &layout.system {
            self.paths("--ro-bind", &[source, path]);
        }
        if let Some(image) = &image {
            for part in &layout.image_parts {
                self.paths(
                    "--ro-bind",
                    &[&image.join(part), &Path::new("/").join(part)],
                );
            }
        }
        for mask in &layout.masks {
            self.mask(mask)?;
        }
        for (path, target) in &layout.links {
            self.paths("--symlink", &[target, path]);
        }
        for (source, path) in &layout.mounts {
            self.paths("--ro-bind", &[source, path]);
        }
        for mask in &layout.secrets {
            self.mask(mask)?;
        }
        for path in LISTS_OF_THE_HOST {
            if fs::metadata(path).is_ok_and(|found| found.mode() & libc::S_IROTH != 0) {
                self.mask(&Mask {
                    path: path.into(),
                    is_folder: false,
                })?;
            }
        }
        for copy in layout.copies {
            self.copy(copy);
        }

        for mask in layout.masks.iter().chain(&layout.secrets) {
            if mask.is_folder {
                self.paths("--remount-ro", &[&mask.path]);
            }
        }
        self.add(["--remount-ro", "/dev", "--remount-ro", "/"]);
        Ok(())
    }

    /// Covers a path with an empty folder or file.
    fn mask(&mut self, mask: &Mask) -> Result<()> {
        if mask.is_folder {
            self.paths("--tmpfs", &[&mask.path]);
            return Ok(());
        }
        let empty = rustix::fs::memfd_create("s3diode", MemfdFlags::CLOEXEC)
            .context(|| format!("cannot mask {}", mask.path.display()))?;
        self.add(["--ro-bind-data", &empty.as_raw_fd().to_string()]);
        self.command.arg(&mask.path);
        self.files.push(empty);
        Ok(())
    }

    pub fn add<const N: usize>(&mut self, words: [&str; N]) {
        self.command.args(words);
    }

    fn paths(&mut self, option: &str, paths: &[&Path]) {
        self.command.arg(option).args(paths);
    }

    fn file(&mut self, contents: OwnedFd, path: impl AsRef<OsStr>, mode: &str) {
        self.add(["--perms", mode, "--file", &contents.as_raw_fd().to_string()]);
        self.command.arg(path);
        self.files.push(contents);
    }

    fn copy(&mut self, copy: Copy) {
        let mode = if copy.executable { "0755" } else { "0644" };
        self.file(copy.file.into(), &copy.path, mode);
    }

    fn text(&mut self, path: impl AsRef<Path>, text: &str) -> Result<()> {
        let path = path.as_ref();
        let file = memory_file(text).context(|| format!("cannot prepare {}", path.display()))?;
        if path.starts_with("/proc") {
            // No file can be made in `/proc`, so the text covers the kernel's own file.
            let descriptor = file.as_raw_fd().to_string();
            self.add(["--perms", "0444", "--ro-bind-data", &descriptor]);
            self.command.arg(path);
            self.files.push(file.into());
            return Ok(());
        }

        let mode = if text.starts_with("#!") {
            "0755"
        } else {
            "0644"
        };
        self.file(file.into(), path, mode);
        Ok(())
    }
}

/// A file without a name that holds `text`, ready to be read from its start.
fn memory_file(text: &str) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("s3diode", MemfdFlags::CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file)
}
