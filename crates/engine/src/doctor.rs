//! Whether runs can work on this machine, found out by trying.

use std::io;
use std::process::Command;

use s3diode_sandbox::{Ending, Inputs, Kernel, Lookup, Sandbox, Shown, Spec, Streams, View};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Result, RunId, Size};
use serde::Serialize;

use crate::files::InputFolder;
use crate::{Engine, Limits, State, clients};

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub help: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Runs work and keep every promise, with a drawback.
    Warning,
    Failed,
}

impl Check {
    /// Sends no request, so it says nothing about credentials or rights.
    pub async fn all() -> Vec<Self> {
        let engine = Engine::from_env();
        let tree = engine
            .as_ref()
            .ok()
            .and_then(|engine| engine.cache.tree(&RunId::generate().ok()?).ok());
        let inputs = tree.map(InputFolder::new);
        let shown = try_sandbox(inputs.as_ref());
        let ran = shown
            .clone()
            .map(|_| "a command ran with every protection on".to_owned());
        let mut checks = vec![
            Self::of("bubblewrap", bubblewrap()),
            Self::of("sandbox", ran),
            Self::landlock(),
        ];
        if let Ok(shown) = shown {
            checks.push(Self::overlays(shown));
            checks.extend(inputs.map(|_| Self::fuse(shown)));
        }
        match engine {
            Err(error) => checks.push(Self::of("storage", Err(error))),
            Ok(engine) => {
                let endpoint = engine
                    .upstream
                    .endpoint(&Default::default())
                    .await
                    .unwrap_or_else(|| "AWS".to_owned());
                checks.push(Self::of("storage", engine.storage()));
                checks.push(Self::of(
                    "s3",
                    Ok(format!("s3:// places are on {endpoint} (not contacted)")),
                ));
            }
        }
        checks
    }

    fn of(name: &'static str, found: Result<String>) -> Self {
        match found {
            Ok(detail) => Self {
                name,
                status: Status::Ok,
                detail,
                help: None,
            },
            Err(Error { message, help, .. }) => Self {
                name,
                status: Status::Failed,
                detail: message,
                help,
            },
        }
    }

    fn warning(name: &'static str, drawback: impl Into<String>, help: &str) -> Self {
        Self {
            name,
            status: Status::Warning,
            detail: drawback.into(),
            help: Some(help.to_owned()),
        }
    }

    fn overlays(shown: Shown) -> Self {
        if shown.has_overlays {
            return Self::of(
                "overlays",
                Ok("each run has its own locks on the host's files".to_owned()),
            );
        }
        let help = "s3diode needs Linux 5.11 or later and a user namespace of its own; under AppArmor, give its \
                    program a profile with `userns,`; only root can overlay a folder that has a mount below it";
        Self::warning(
            "overlays",
            "not usable: runs share their locks on the host's files, and can read the free space on its disks",
            help,
        )
    }

    fn fuse(shown: Shown) -> Self {
        let help = "let this user open /dev/fuse, in a container with `--device /dev/fuse`; it also needs what overlays need";
        match shown.inputs {
            Inputs::Fuse => Self::of(
                "fuse",
                Ok("/in is a view of the inputs, which takes no time or space".to_owned()),
            ),
            Inputs::Copies => Self::warning(
                "fuse",
                "not usable: each run copies its inputs for /in",
                help,
            ),
            Inputs::Nothing => Self::warning(
                "fuse",
                "not usable, and root without CAP_SYS_ADMIN has no /in at all",
                help,
            ),
        }
    }

    fn landlock() -> Self {
        let kernel = Kernel::probe();
        let version = kernel.landlock_abi;
        let sockets = "the code cannot use Unix sockets, which some multiprocessing needs";
        let drawback = match (kernel.guards_fifos(), kernel.guards_sockets()) {
            (true, true) => return Self::of("landlock", Ok(format!("version {version}"))),
            (true, false) => format!("version {version}: {sockets}"),
            (false, _) => {
                format!("not usable: mounts are searched for FIFOs before each run, and {sockets}")
            }
        };
        Self::warning(
            "landlock",
            drawback,
            "a kernel with Landlock version 9 or later has no such drawback",
        )
    }
}

fn bubblewrap() -> Result<String> {
    let path = s3diode_sandbox::bubblewrap()?;
    let said = Command::new(&path)
        .arg("--version")
        .output()
        .context(|| format!("cannot run {}", path.display()))?;
    Ok(format!(
        "{} at {}",
        String::from_utf8_lossy(&said.stdout).trim(),
        path.display()
    ))
}

fn try_sandbox(inputs: Option<&InputFolder>) -> Result<Shown> {
    let mut view = View::new(Vec::new(), "/".into())?;
    let Lookup::Found(command) = view.command(&["true".into()], "/usr/bin:/bin".as_ref(), false)?
    else {
        return Err(
            Error::new("there is no `true` in /usr/bin or /bin to try it with")
                .help("install coreutils"),
        );
    };
    view.add_folders(inputs.map(|folder| folder.copies.path()), false);
    let limits = Limits::default().of_sandbox();
    let spec = Spec {
        view,
        command,
        environment: Vec::new(),
        port: clients::PORT,
        host_names: Vec::new(),
        limits,
    };
    let streams = Streams {
        stdin: Box::new(io::empty()),
        stdout: Box::new(io::sink()),
        stderr: None,
    };
    let (sandbox, _) = Sandbox::new(spec, |mount| {
        inputs.map_or(Ok(()), |folder| folder.serve(mount))
    })?;
    let shown = sandbox.shown();
    match sandbox.run(streams)?.ending {
        Ending::Exited(status) if status.success() => Ok(shown),
        other => Err(Error::new(format!("`true` did not succeed in it: {other:?}"))
            .help("the sandbox has only /usr, /bin and /lib; programs that live elsewhere need --mount")),
    }
}

impl Engine {
    fn storage(&self) -> Result<String> {
        self.cache.begin_freeze()?.scratch()?;
        let held = self
            .records()?
            .0
            .iter()
            .filter(|record| record.state == State::Held)
            .count();
        let (state, cache) = (self.home.state.display(), self.home.cache.display());
        Ok(format!(
            "{} in {state}; {} free for {cache}",
            count(held, "held run"),
            Size(self.cache.free_bytes()?)
        ))
    }
}
