//! Init: the sandbox's first process, which confines itself and then starts the command.

mod landlock;
mod seccomp;

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, Pid, PidfdFlags, Resource, Rlimit, WaitOptions};
use s3diode_types::{Context, Error, Result};

pub(crate) use self::landlock::{guards_fifos, guards_sockets};
use crate::channel::{self, Confined, Ended, Setup, Start};
use crate::sys;
use crate::view::{INIT, SHARED_MEMORY, TMP};

/// Call this first in `main`. In a sandbox's first process it does that job, and gives the exit code.
pub fn become_init_if_asked() -> Option<ExitCode> {
    if std::env::args_os().next()? != INIT {
        return None;
    }
    Some(match init() {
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
        return Err(Error::new("init is not the first process of a new namespace"));
    }
    close_other_descriptors().context(|| "cannot close inherited descriptors")?;
    let supervisor = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (setup, []) = channel::receive::<Setup, 0>(&supervisor).context(|| "cannot read the set-up")?;

    let listener = listen(setup.port).context(|| "cannot make the gateway's socket")?;
    let itself =
        rustix::process::pidfd_open(Pid::INIT, PidfdFlags::empty()).context(|| "cannot open a pidfd")?;
    let (proc, tmp, shared) = (File::open("/proc")?, File::open(TMP)?, File::open(SHARED_MEMORY)?);

    // If the machine runs short, the kernel is to take the sandbox before anything else.
    fs::write("/proc/self/oom_score_adj", "1000").context(|| "cannot raise the OOM score")?;
    // From here on the command cannot read init's memory or take its descriptors.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).context(|| "cannot hide init")?;
    // A core dump may be piped to a program on the host, which may send it on. With a limit of
    // exactly 1 the kernel skips pipes too.
    limit(Resource::Core, 1).context(|| "cannot turn off core dumps")?;
    setup
        .max_tasks
        .map_or(Ok(()), |tasks| limit(Resource::Nproc, tasks))
        .context(|| "cannot limit processes")?;
    (1..libc::SIGRTMIN()).for_each(sys::default_action);
    landlock::restrict(setup.landlock_abi).context(|| "cannot apply Landlock")?;
    seccomp::restrict(guards_sockets(setup.landlock_abi)).context(|| "cannot apply seccomp")?;

    channel::send(
        &supervisor,
        &Confined,
        &[listener.as_fd(), itself.as_fd(), proc.as_fd(), tmp.as_fd(), shared.as_fd()],
    )?;
    drop((listener, itself, proc, tmp, shared));
    let (Start, streams) = channel::receive(&supervisor)?;
    channel::send(&supervisor, &run(setup, streams)?, &[])?;
    // The supervisor takes a last look at the sandbox, then ends it.
    (&supervisor).read(&mut [0]).map(drop).map_err(Into::into)
}

fn close_other_descriptors() -> io::Result<()> {
    let names =
        fs::read_dir("/proc/self/fd")?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    sys::close_inherited(
        names.iter().filter_map(|name| name.to_str()?.parse().ok()).filter(|number| *number > 2),
    );
    Ok(())
}

fn listen(port: u16) -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
    rustix::net::bind(&socket, &std::net::SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
    rustix::net::listen(&socket, 1024)?;
    Ok(socket)
}

/// Lowers a limit for good.
fn limit(resource: Resource, most: u64) -> rustix::io::Result<()> {
    let most = Some(rustix::process::getrlimit(resource).maximum.map_or(most, |allowed| allowed.min(most)));
    rustix::process::setrlimit(resource, Rlimit { current: most, maximum: most })
}

/// Runs the command to its end, and meanwhile reaps the orphans that fall to init.
fn run(setup: Setup, [stdin, stdout, stderr]: [OwnedFd; 3]) -> Result<Ended> {
    let (program, arguments) = setup.command.split_first().ok_or_else(|| Error::bug("an empty command"))?;
    let spawned = Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(setup.environment)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr)
        .spawn();
    let command = match spawned {
        Ok(child) => Pid::from_child(&child),
        Err(cause) => return Ok(Ended::NotStarted { errno: cause.raw_os_error().unwrap_or(libc::EINVAL) }),
    };
    loop {
        match rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))? {
            Some((pid, status)) if pid == command => return Ok(Ended::Status(status.as_raw())),
            _ => {}
        }
    }
}
