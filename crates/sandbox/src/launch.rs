//! Starting bubblewrap.

use std::ffi::OsStr;
use std::io::{PipeWriter, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::fs::MemfdFlags;
use s3diode_types::{Context, Error, Result};

use crate::view::{HOME, IN, INIT, Layout, OUT, SHARED_MEMORY, TMP, WORK};
use crate::{stranger, sys};

/// The code's user and group inside, whoever runs s3diode.
const ID: &str = "1000";
pub const USER: &str = "sandbox";

#[derive(Debug)]
pub struct Launch {
    pub layout: Layout,
    pub work_bytes: u64,
    pub host_names: Vec<String>,
    /// Becomes init's standard input.
    pub channel: UnixStream,
    /// Gets what bubblewrap and init have to say. The command has other streams.
    pub complaints: PipeWriter,
}

impl Launch {
    /// The sandbox dies with the calling thread, which may also be left in another mount namespace.
    pub fn spawn(mut self, bubblewrap: &Path) -> Result<Child> {
        let mut arguments = Arguments { command: Command::new(bubblewrap), files: Vec::new() };
        if let Some(id) = stranger::id() {
            let sources = self.layout.mounts.iter_mut().map(|(source, _)| source);
            if !stranger::stage(sources.chain(&mut self.layout.inputs).collect(), id, bubblewrap)? {
                // It lies in a folder that only root can enter.
                self.layout.inputs = None;
            }
            arguments.command.uid(id).gid(id);
        }
        // No "try" forms: a namespace that cannot be had is an error.
        arguments.add(["--unshare-user", "--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts"]);
        arguments.add([
            "--unshare-cgroup",
            "--disable-userns",
            "--cap-drop",
            "ALL",
            "--uid",
            ID,
            "--gid",
            ID,
        ]);
        arguments.add(["--hostname", USER, "--new-session", "--die-with-parent", "--as-pid-1"]);
        arguments.file_system(self.layout, self.work_bytes, &self.host_names)?;
        arguments.add(["--chdir", WORK, "--", INIT]);

        let Arguments { mut command, files } = arguments;
        sys::pass_to(&mut command, files);
        sys::default_action(libc::SIGCHLD);
        // In a group of its own, so that Ctrl-C goes to the supervisor, which decides what happens.
        command.env_clear().current_dir("/").process_group(0);
        command.stdin(OwnedFd::from(self.channel)).stdout(Stdio::null()).stderr(self.complaints);
        command.spawn().map_err(|cause| {
            let error = Error::new(format!("cannot start {}: {cause}", bubblewrap.display()));
            match stranger::id() {
                Some(_) => error.help("root's sandbox runs as an unused user id, so root needs CAP_SETUID and CAP_SETGID and everyone must be able to run bwrap; or run s3diode as an ordinary user"),
                None => error.help("install bubblewrap from your distribution"),
            }
        })
    }
}

struct Arguments {
    command: Command,
    files: Vec<OwnedFd>,
}

impl Arguments {
    /// Later mounts cover earlier ones, so the order here matters.
    fn file_system(&mut self, layout: Layout, work_bytes: u64, host_names: &[String]) -> Result<()> {
        // A tmpfs of size 0 would have no limit at all.
        let size = work_bytes.max(1).to_string();
        self.add(["--proc", "/proc", "--dev", "/dev"]);
        self.add(["--size", &size, "--tmpfs", SHARED_MEMORY, "--size", &size, "--tmpfs", TMP]);
        self.add(["--dir", WORK, "--dir", HOME]);
        layout.inputs.iter().for_each(|folder| self.paths("--ro-bind", &[folder, Path::new(IN)]));
        if layout.has_out {
            self.add(["--size", &size, "--tmpfs", OUT]);
        }

        let hosts = format!("127.0.0.1 localhost {USER}\n");
        let hosts = host_names.iter().fold(hosts, |hosts, name| format!("{hosts}127.0.0.1 {name}\n"));
        self.text("/etc/hosts", &hosts)?;
        self.text("/etc/passwd", &format!("{USER}:x:{ID}:{ID}::{HOME}:/bin/sh\n"))?;
        self.text("/etc/group", &format!("{USER}:x:{ID}:\n"))?;
        self.text("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")?;

        layout.system.iter().for_each(|path| self.paths("--ro-bind", &[path, path]));
        for (path, is_folder) in &layout.masks {
            if *is_folder {
                self.paths("--tmpfs", &[path])
            } else {
                self.paths("--ro-bind", &[Path::new("/dev/null"), path])
            }
        }
        layout.links.iter().for_each(|(path, target)| self.paths("--symlink", &[target, path]));
        layout.mounts.iter().for_each(|(source, path)| self.paths("--ro-bind", &[source, path]));
        for copy in layout.copies {
            self.file(copy.file.into(), &copy.path, if copy.executable { "0755" } else { "0644" });
        }

        let masked_folders =
            layout.masks.iter().filter(|(_, is_folder)| *is_folder).map(|(path, _)| path.as_path());
        masked_folders
            .chain(["/dev", "/"].map(Path::new))
            .for_each(|path| self.paths("--remount-ro", &[path]));
        Ok(())
    }

    fn add<const N: usize>(&mut self, words: [&str; N]) {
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

    fn text(&mut self, path: &str, text: &str) -> Result<()> {
        let write = || -> std::io::Result<OwnedFd> {
            let mut file = std::fs::File::from(rustix::fs::memfd_create("s3diode", MemfdFlags::CLOEXEC)?);
            file.write_all(text.as_bytes())?;
            file.rewind().map(|()| file.into())
        };
        self.file(write().context(|| format!("cannot prepare {path}"))?, path, "0644");
        Ok(())
    }
}
