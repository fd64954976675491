//! Starting bubblewrap.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, PipeWriter, Seek, Write};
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
use crate::{Fuse, sys, unused_id};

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
const ID: &str = "1000";
pub const USER: &str = "sandbox";

/// All that is needed to start bubblewrap.
#[derive(Debug)]
pub struct Launch {
    pub layout: Layout,
    pub work_bytes: u64,
    pub host_names: Vec<String>,
    /// Init's end of the channel to the supervisor, which becomes init's standard input.
    pub channel: UnixStream,
    /// The standard error of bubblewrap and init. The command has other streams.
    pub complaints: PipeWriter,
}

/// How the host's files came to be shown.
#[derive(Clone, Copy, Debug)]
pub struct Shown {
    pub inputs: Inputs,
    /// Whether every host path has inodes of its own in this sandbox. If not, some files have the
    /// same inodes here as in other sandboxes.
    pub has_overlays: bool,
}

/// What is mounted at `/in`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inputs {
    Nothing,
    Fuse,
    /// A folder that holds a copy of each input.
    Copies,
}

impl Launch {
    /// Starts bubblewrap. Call it on a thread of its own: the sandbox dies when the calling thread
    /// ends, and the thread may be left in another mount namespace.
    ///
    /// `report` is told how the files are shown before bubblewrap starts, because bubblewrap blocks
    /// until a server answers on the FUSE mount.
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
        if let Some(id) = unused_id::id() {
            arguments.command.uid(id).gid(id);
        }
        // The `-try` forms of these options are not used: a missing namespace has to be an error.
        arguments.add([
            "--unshare-user",
            "--unshare-ipc",
            "--unshare-pid",
            "--unshare-net",
            "--unshare-uts",
            "--unshare-cgroup",
        ]);
        arguments.add(["--disable-userns", "--cap-drop", "ALL"]);
        arguments.add(["--uid", ID, "--gid", ID, "--hostname", USER]);
        arguments.add(["--new-session", "--die-with-parent", "--as-pid-1"]);
        arguments.file_system(self.layout, self.work_bytes, &self.host_names)?;
        arguments.add(["--chdir", WORK, "--", INIT]);

        let Arguments { mut command, files } = arguments;
        sys::pass_to(&mut command, files);
        sys::default_action(libc::SIGCHLD);
        // bubblewrap gets a process group of its own, so that Ctrl-C goes only to the supervisor,
        // which decides what happens.
        command.env_clear().current_dir("/").process_group(0);
        command
            .stdin(OwnedFd::from(self.channel))
            .stdout(Stdio::null())
            .stderr(self.complaints);
        command.spawn().map_err(|cause| {
            let error =
                Error::unsupported(format!("cannot start {}: {cause}", bubblewrap.display()));
            if unused_id::id().is_some() {
                error.help(
                    "root's sandbox runs as an unused user id, so root needs CAP_SETUID and \
                     CAP_SETGID and everyone must be able to run bwrap; or run s3diode as an \
                     ordinary user",
                )
            } else {
                error.help("install bubblewrap from your distribution")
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
            owner: unused_id::owner(),
        };
        let mut has_overlays = false;
        let mut guards_devices = false;
        let mut fuse = None;
        if let Some(namespace) = Namespace::make(&wanted)? {
            let shown_paths = system.iter_mut().chain(mounts);
            for ((source, _), private_source) in shown_paths.zip(namespace.mounted.sources) {
                *source = private_source;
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
        } else if unused_id::id().is_some() {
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
        let shown = Shown {
            inputs,
            has_overlays,
        };
        Ok((shown, fuse))
    }
}

/// bubblewrap's command line, and the descriptors that it names and has to inherit.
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
        self.add(["--size", &size, "--tmpfs", SHARED_MEMORY]);
        self.add(["--size", &size, "--tmpfs", TMP]);
        self.add(["--dir", WORK, "--dir", HOME]);
        if let Some(inputs) = &layout.inputs {
            self.paths("--ro-bind", &[inputs, Path::new(IN)]);
        }
        if layout.has_out {
            self.add(["--size", &size, "--tmpfs", OUT]);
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

        for (source, path) in &layout.system {
            self.paths("--ro-bind", &[source, path]);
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
            let mode = if copy.executable { "0755" } else { "0644" };
            self.file(copy.file.into(), &copy.path, mode);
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

    fn text(&mut self, path: impl AsRef<Path>, text: &str) -> Result<()> {
        let path = path.as_ref();
        let file = memory_file(text).context(|| format!("cannot prepare {}", path.display()))?;
        self.file(file.into(), path, "0644");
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
