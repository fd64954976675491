//! Whether a sandbox can work on this machine, found out by trying.

use std::io;
use std::time::Duration;

use s3diode_config::Limits;
use s3diode_engine::Engine;
use s3diode_engine::health::Check;
use s3diode_sandbox::{Ending, Inputs, Kernel, Lookup, Shown, Spec, Streams, View};
use s3diode_types::{Backend, Error, Result, RunId};

use crate::confine::{sandbox_limits, start_sandbox};
use crate::environment::PORT;
use crate::files::InputFolder;

/// Runs a command in a sandbox, and reports which protections it had. Without an engine there is no
/// cache, so `/in` is not tried.
pub fn checks(engine: Option<&Engine>) -> Vec<Check> {
    let inputs = engine.and_then(empty_input_folder);
    let tried = try_sandbox(Backend::Bubblewrap, inputs.as_ref());
    let sandbox = match &tried {
        Ok(_) => Check::ok("sandbox", "a command ran with every protection on"),
        Err(error) => Check::of("sandbox", Err(error.clone())),
    };
    let mut checks = vec![Check::of("bubblewrap", bubblewrap()), sandbox, landlock()];
    if let Ok(shown) = tried {
        checks.push(overlays(shown));
        if inputs.is_some() {
            checks.push(fuse(shown));
        }
    }
    checks.push(gvisor());
    checks
}

/// Only `--isolation gvisor` needs gVisor, so a machine without it gets a warning and no failure.
fn gvisor() -> Check {
    match try_gvisor() {
        Ok(version) => Check::ok("gvisor", format!("a command ran under {version}")),
        Err(error) => {
            let drawback = format!("--isolation gvisor is not usable: {}", error.message);
            Check::warning("gvisor", drawback, &error.help.unwrap_or_default())
        }
    }
}

/// Returns the version and the path of runsc.
fn try_gvisor() -> Result<String> {
    let path = s3diode_sandbox::runsc()?;
    let version = s3diode_sandbox::runsc_version(&path)?;
    try_sandbox(Backend::Gvisor, None)?;
    Ok(format!("{version} at {}", path.display()))
}

fn empty_input_folder(engine: &Engine) -> Option<InputFolder> {
    let id = RunId::generate().ok()?;
    let copies = engine.cache().tree(&id).ok()?;
    Some(InputFolder::new(copies))
}

fn overlays(shown: Shown) -> Check {
    if shown.has_overlays {
        return Check::ok("overlays", "each run has its own locks on the host's files");
    }
    Check::warning(
        "overlays",
        "not usable: runs share their locks on the host's files, and can read the free space on its disks",
        "s3diode needs Linux 5.11 or later and a user namespace of its own; under AppArmor, give its \
         program a profile with `userns,`; only root can overlay a folder that has a mount below it",
    )
}

fn fuse(shown: Shown) -> Check {
    let drawback = match shown.inputs {
        Inputs::Fuse => {
            return Check::ok(
                "fuse",
                "/in is a view of the inputs, which takes no time or space",
            );
        }
        Inputs::Copies => "not usable: each run copies its inputs for /in",
        Inputs::Nothing => "not usable, and root without CAP_SYS_ADMIN has no /in at all",
    };
    let help = "let this user open /dev/fuse, in a container with `--device /dev/fuse`; it also needs what overlays need";
    Check::warning("fuse", drawback, help)
}

fn landlock() -> Check {
    let kernel = Kernel::probe();
    let version = kernel.landlock_abi;
    if kernel.guards_fifos() && kernel.guards_sockets() {
        return Check::ok("landlock", format!("version {version}"));
    }
    let sockets = "the code cannot use Unix sockets, which some multiprocessing needs";
    let drawback = if kernel.guards_fifos() {
        format!("version {version}: {sockets}")
    } else {
        format!("not usable: mounts are searched for FIFOs before each run, and {sockets}")
    };
    let help = "a kernel with Landlock version 9 or later has no such drawback";
    Check::warning("landlock", drawback, help)
}

/// The version and the path of bubblewrap.
fn bubblewrap() -> Result<String> {
    let path = s3diode_sandbox::bubblewrap()?;
    let version = s3diode_sandbox::bubblewrap_version(&path)?;
    Ok(format!("{version} at {}", path.display()))
}

fn try_sandbox(backend: Backend, inputs: Option<&InputFolder>) -> Result<Shown> {
    let mut view = View::new(Vec::new(), "/".into())?;
    let lookup = view.command(&["true".into()], "/usr/bin:/bin".as_ref(), false)?;
    let Lookup::Found(command) = lookup else {
        let error = Error::unsupported("there is no `true` in /usr/bin or /bin to try it with");
        return Err(error.help("install coreutils"));
    };
    view.add_folders(inputs.map(|folder| folder.copies.path()), false);
    let spec = Spec {
        backend,
        view,
        on_disk: None,
        command,
        environment: Vec::new(),
        port: PORT,
        host_names: Vec::new(),
        limits: sandbox_limits(&Limits::default()),
    };
    let streams = Streams {
        stdin: Box::new(io::empty()),
        stdout: Box::new(io::sink()),
        stderr: None,
    };
    let (sandbox, _listener) = start_sandbox(spec, inputs)?;
    let shown = sandbox.shown();
    match sandbox.run(streams, Duration::MAX, || ())?.ending {
        Ending::Exited(status) if status.success() => Ok(shown),
        other => {
            let error = Error::unsupported(format!("`true` did not succeed in it: {other:?}"));
            Err(error.help(
                "the sandbox has only /usr, /bin and /lib; programs that live elsewhere need --mount",
            ))
        }
    }
}
