//! Init: the sandbox's first process, which confines itself and then starts the command.

mod commands;
mod landlock;
mod seccomp;

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, Pid, PidfdFlags, Resource, Rlimit};
use s3diode_types::{Context, Error, Result};

pub(crate) use self::landlock::{guards_fifos, guards_sockets};
use crate::channel::{self, Confined, Setup};
use crate::view::{INIT, OUT, SHARED_MEMORY, TMP};
use crate::{private, sys};

/// Call this first in `main`. In a sandbox's first process, or in the helper that makes its mounts, it does that
/// job and gives the exit code.
pub fn become_init_if_asked() -> Option<ExitCode> {
    let done = match std::env::args_os().next()?.to_str()? {
        INIT => init(),
        private::HELPER => private::help(),
        _ => return None,
    };
    Some(match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // The supervisor reads this stream, and the command never has it.
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    })
}

fn init() -> Result<()> {
    if rustix::process::getpid() != Pid::INIT {
        return Err(Error::new(
            "init is not the first process of a new namespace",
        ));
    }
    close_other_descriptors().context(|| "cannot close inherited descriptors")?;
    let supervisor = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (setup, []) =
        channel::receive::<Setup, 0>(&supervisor).context(|| "cannot read the set-up")?;

    let listener = listen(setup.port).context(|| "cannot make the gateway's socket")?;
    let itself = rustix::process::pidfd_open(Pid::INIT, PidfdFlags::empty())
        .context(|| "cannot open a pidfd")?;
    let mut descriptors = vec![listener, itself];
    for folder in ["/proc", TMP, SHARED_MEMORY]
        .into_iter()
        .chain(setup.has_out.then_some(OUT))
    {
        descriptors.push(File::open(folder)?.into());
    }

    // If the machine runs short, the kernel is to take the sandbox before anything else.
    fs::write("/proc/self/oom_score_adj", "1000").context(|| "cannot raise the OOM score")?;
    // From here on the command cannot read init's memory or take its descriptors.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .context(|| "cannot hide init")?;
    // A core dump may be piped to a program on the host, which may send it on. With a limit of
    // exactly 1 the kernel skips pipes too.
    limit(Resource::Core, 1).context(|| "cannot turn off core dumps")?;
    setup
        .max_tasks
        .map_or(Ok(()), |tasks| limit(Resource::Nproc, tasks))
        .context(|| "cannot limit processes")?;
    (1..libc::SIGRTMIN()).for_each(sys::default_action);
    landlock::restrict(setup.landlock_abi, setup.has_out).context(|| "cannot apply Landlock")?;
    seccomp::restrict(guards_sockets(setup.landlock_abi)).context(|| "cannot apply seccomp")?;

    channel::send(
        &supervisor,
        &Confined,
        &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)),
    )?;
    drop(descriptors);
    commands::serve(&supervisor, &setup)
}

fn close_other_descriptors() -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<io::Result<Vec<_>>>()?;
    sys::close_inherited(
        names
            .iter()
            .filter_map(|name| name.to_str()?.parse().ok())
            .filter(|number| *number > 2),
    );
    Ok(())
}

fn listen(port: u16) -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
    rustix::net::bind(
        &socket,
        &std::net::SocketAddrV4::new(Ipv4Addr::LOCALHOST, port),
    )?;
    rustix::net::listen(&socket, 1024)?;
    Ok(socket)
}

/// Lowers a limit for good.
fn limit(resource: Resource, most: u64) -> rustix::io::Result<()> {
    let most = Some(
        rustix::process::getrlimit(resource)
            .maximum
            .map_or(most, |allowed| allowed.min(most)),
    );
    rustix::process::setrlimit(
        resource,
        Rlimit {
            current: most,
            maximum: most,
        },
    )
}
