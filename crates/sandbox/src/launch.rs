//! Starting bubblewrap.

use std::ffi::OsStr;
use std::fs;
use std::io::{PipeWriter, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Sender;

use rustix::fs::MemfdFlags;
use s3diode_types::{Context, Error, Result};

use crate::private::{self, Namespace, Rights, Wanted};
use crate::view::{HOME, IN, INIT, Layout, Mask, OUT, SHARED_MEMORY, TMP, WORK};
use crate::{Fuse, stranger, sys};

/// These list what processes outside the sandbox have chosen: the ranges of their locks, their keys and their names.
const LISTS_OF_THE_HOST: [&str; 5] = [
    "/proc/key-users",
    "/proc/keys",
    "/proc/locks",
    "/proc/sched_debug",
    "/proc/timer_list",
];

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

/// How the host's files came to be shown.
#[derive(Clone, Copy, Debug)]
pub struct Shown {
    pub inputs: Inputs,
    /// If not, some of the host's files have the same inodes here as in other sandboxes.
    pub has_overlays: bool,
}

/// What is mounted at `/in`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inputs {
    Nothing,
    Fuse,
    /// The folder that the view was given for copies.
    Copies,
}

impl Launch {
    /// The sandbox dies with the calling thread, which may also be left in another mount namespace.
    ///
    /// `report` hears how the files are shown before bubblewrap starts, since that waits for a FUSE server.
    pub fn spawn(
        mut self,
        bubblewrap: &Path,
        report: Sender<(Shown, Option<Fuse>)>,
    ) -> Result<Child> {
        let mut arguments = Arguments {
            command: Command::new(bubblewrap),
            files: Vec::new(),
        };
        let shown = self.make_private(bubblewrap, &mut arguments.command)?;
        report.send(shown).map_err(Error::bug)?;
        if let Some(id) = stranger::id() {
            arguments.command.uid(id).gid(id);
        }
        // No "try" forms: a namespace that cannot be had is an error.
        arguments.add([
            "--unshare-user",
            "--unshare-ipc",
            "--unshare-pid",
            "--unshare-net",
            "--unshare-uts",
        ]);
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
        arguments.add([
            "--hostname",
            USER,
            "--new-session",
            "--die-with-parent",
            "--as-pid-1",
        ]);
        arguments.file_system(self.layout, self.work_bytes, &self.host_names)?;
        arguments.add(["--chdir", WORK, "--", INIT]);

        let Arguments { mut command, files } = arguments;
        sys::pass_to(&mut command, files);
        sys::default_action(libc::SIGCHLD);
        // In a group of its own, so that Ctrl-C goes to the supervisor, which decides what happens.
        command.env_clear().current_dir("/").process_group(0);
        command
            .stdin(OwnedFd::from(self.channel))
            .stdout(Stdio::null())
            .stderr(self.complaints);
        command.spawn().map_err(|cause| {
            let error = Error::new(format!("cannot start {}: {cause}", bubblewrap.display()));
            match stranger::id() {
                Some(_) => error.help("root's sandbox runs as an unused user id, so root needs CAP_SETUID and CAP_SETGID and everyone must be able to run bwrap; or run s3diode as an ordinary user"),
                None => error.help("install bubblewrap from your distribution"),
            }
        })
    }

    /// Changes the layout's sources to mounts of the run's own, as far as this machine allows them.
    fn make_private(
        &mut self,
        bubblewrap: &Path,
        command: &mut Command,
    ) -> Result<(Shown, Option<Fuse>)> {
        let Layout {
            system,
            mounts,
            inputs,
            ..
        } = &mut self.layout;
        let mut wanted_sources = Vec::new();
        for (source, _) in system.iter() {
            wanted_sources.push((source.into(), Rights::OfEveryone));
        }
        for (source, _) in mounts.iter() {
            wanted_sources.push((source.into(), Rights::OfOwner));
        }
        let wanted = Wanted {
            sources: wanted_sources,
            copies: inputs.clone().map(Into::into),
            scratch: private::scratch_folder(bubblewrap)?,
            owner: stranger::owner(),
        };
        let mut has_overlays = false;
        let mut guards_devices = false;
        let mut fuse = None;
        if let Some(namespace) = Namespace::make(&wanted)? {
            for ((source, _), own) in system
                .iter_mut()
                .chain(mounts)
                .zip(namespace.mounted.sources)
            {
                *source = own;
            }
            *inputs = namespace.mounted.inputs;
            has_overlays = namespace.mounted.is_private;
            guards_devices = namespace.mounted.guards_devices;
            fuse = namespace.fuse.map(|connection| Fuse {
                connection,
                owner: wanted.owner,
            });
            if let Some(namespaces) = namespace.to_join {
                sys::start_in(command, namespaces);
            }
        } else if stranger::id().is_some() {
            // The copies lie in a folder that only root can enter.
            *inputs = None;
        }
        if !guards_devices {
            private::reset_times().context(|| "cannot reset the times of the device nodes")?;
        }
        let inputs = match (inputs, &fuse) {
            (None, _) => Inputs::Nothing,
            (Some(_), None) => Inputs::Copies,
            (Some(_), Some(_)) => Inputs::Fuse,
        };
        Ok((
            Shown {
                inputs,
                has_overlays,
            },
            fuse,
        ))
    }
}

struct Arguments {
    command: Command,
    files: Vec<OwnedFd>,
}

impl Arguments {
    /// Later mounts cover earlier ones, so the order here matters.
    fn file_system(
        &mut self,
        layout: Layout,
        work_bytes: u64,
        host_names: &[String],
    ) -> Result<()> {
        // A tmpfs of size 0 would have no limit at all.
        let size = work_bytes.max(1).to_string();
        self.add(["--proc", "/proc", "--dev", "/dev"]);
        self.add([
            "--size",
            &size,
            "--tmpfs",
            SHARED_MEMORY,
            "--size",
            &size,
            "--tmpfs",
            TMP,
        ]);
        self.add(["--dir", WORK, "--dir", HOME]);
        layout
            .inputs
            .iter()
            .for_each(|folder| self.paths("--ro-bind", &[folder, Path::new(IN)]));
        if layout.has_out {
            self.add(["--size", &size, "--tmpfs", OUT]);
        }

        let hosts = format!("127.0.0.1 localhost {USER}\n");
        let hosts = host_names
            .iter()
            .fold(hosts, |hosts, name| format!("{hosts}127.0.0.1 {name}\n"));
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

        for (source, path) in &layout.system {
            self.paths("--ro-bind", &[source, path]);
        }
        for mask in &layout.masks {
            self.mask(mask)?;
        }
        layout
            .links
            .iter()
            .for_each(|(path, target)| self.paths("--symlink", &[target, path]));
        layout
            .mounts
            .iter()
            .for_each(|(source, path)| self.paths("--ro-bind", &[source, path]));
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
            self.file(
                copy.file.into(),
                &copy.path,
                if copy.executable { "0755" } else { "0644" },
            );
        }

        for mask in layout
            .masks
            .iter()
            .chain(&layout.secrets)
            .filter(|mask| mask.is_folder)
        {
            self.paths("--remount-ro", &[&mask.path]);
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
            let mut file =
                std::fs::File::from(rustix::fs::memfd_create("s3diode", MemfdFlags::CLOEXEC)?);
            file.write_all(text.as_bytes())?;
            file.rewind().map(|()| file.into())
        };
        self.file(
            write().context(|| format!("cannot prepare {path}"))?,
            path,
            "0644",
        );
        Ok(())
    }
}
