//! Confines a process that parses typed outputs or a table's metadata to computing, and to one socket.
//!
//! This needs no namespace and no privilege, so it also works for `serve` in an ordinary container.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use rustix::process::{DumpableBehavior, Signal};
use s3diode_types::{Context, Error, Result};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::sys;

/// The system calls that are allowed with any arguments.
const ALLOWED: &[libc::c_long] = &[
    // The allocator grows, moves and returns its memory.
    libc::SYS_brk,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // Hash tables take a random seed, so that an output cannot choose keys that collide.
    libc::SYS_getrandom,
    // The table libraries time their steps. This is a system call only if the clock has no vDSO.
    libc::SYS_clock_gettime,
    // A failed allocation aborts, and `abort` needs these to signal its own thread.
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_rt_sigprocmask,
    // The runtime's handler for a stack overflow returns, and its stack is removed at the exit.
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// Call this in a process that has one thread, and has opened no descriptor but `socket`.
pub fn confine_checking_process(socket: &File) -> Result<()> {
    let socket = socket.as_raw_fd();
    close_all_but(socket).context(|| "cannot close inherited descriptors")?;
    // If memory runs out, the kernel kills this process and not s3diode. The limit on memory holds
    // without this, so a container that forbids the write is no reason to stop.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    // No core dump takes an output to a program on the host.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .context(|| "cannot turn off core dumps")?;
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .context(|| "cannot tie the process to s3diode")?;
    restrict(socket)
}

/// The standard streams stay open. They are the same socket and `/dev/null`.
fn close_all_but(socket: RawFd) -> io::Result<()> {
    // The listing has a descriptor of its own, so nothing is closed until the listing has ended.
    let mut inherited = Vec::new();
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Ok(number) = entry?.file_name().to_string_lossy().parse::<RawFd>()
            && number > 2
            && number != socket
        {
            inherited.push(number);
        }
    }
    sys::close_inherited(inherited);
    Ok(())
}

fn restrict(socket: RawFd) -> Result<()> {
    let program = compile(socket).map_err(Error::bug)?;
    seccompiler::apply_filter(&program)
        .map_err(|cause| Error::unsupported(format!("cannot apply seccomp: {cause}")))
}

fn compile(socket: RawFd) -> Result<BpfProgram, BackendError> {
    let mut calls = BTreeMap::new();
    for call in ALLOWED {
        calls.insert(*call, Vec::new());
    }
    for call in [libc::SYS_read, libc::SYS_write] {
        calls.insert(call, only_if(vec![argument(0, Eq, socket)?])?);
    }
    // New memory belongs to no file, and cannot be executed.
    let is_not_executable = argument(2, MaskedEq(libc::PROT_EXEC as u64), 0)?;
    // Shared memory can outlast its mapping, and would then escape the limit on address space.
    let kind = MaskedEq((libc::MAP_ANONYMOUS | libc::MAP_SHARED) as u64);
    let is_anonymous = argument(3, kind, libc::MAP_ANONYMOUS)?;
    calls.insert(
        libc::SYS_mmap,
        only_if(vec![is_not_executable, is_anonymous])?,
    );
    // `abort` may signal this process, and no other.
    let itself = rustix::process::getpid().as_raw_nonzero().get();
    calls.insert(libc::SYS_tgkill, only_if(vec![argument(0, Eq, itself)?])?);

    // Any other call fails and does not kill, because a C library may try a call that it can do without.
    let refuse = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(calls, refuse, SeccompAction::Allow, architecture)?.try_into()
}

/// The one case in which a call is allowed: all the conditions hold.
fn only_if(conditions: Vec<SeccompCondition>) -> Result<Vec<SeccompRule>, BackendError> {
    Ok(vec![SeccompRule::new(conditions)?])
}

/// Compares 32 bits, as the kernel does for an `int`.
fn argument(
    position: u8,
    comparison: SeccompCmpOp,
    value: libc::c_int,
) -> Result<SeccompCondition, BackendError> {
    let value = value.cast_unsigned().into();
    SeccompCondition::new(position, SeccompCmpArgLen::Dword, comparison, value)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::{UnixDatagram, UnixStream};
    use std::process::Command;

    use rustix::process::{PidfdFlags, getpid, pidfd_open, test_kill_process};

    use super::*;

    /// Whether each action works: a write to the socket, and then what the filter has to refuse.
    fn try_actions(is_restricted: bool) -> [bool; 7] {
        let (socket, _peer) = UnixStream::pair().unwrap();
        let socket = File::from(OwnedFd::from(socket));
        let other = tempfile::tempfile().unwrap();
        // A filter applies only to the thread that installs it. That thread could not close the files.
        let files = std::sync::Arc::new((socket, other));
        let shared = files.clone();
        let actions = move || {
            let (socket, other) = &*shared;
            if is_restricted {
                restrict(socket.as_raw_fd()).unwrap();
            }
            [
                (&*socket).write(b"x").is_ok(),
                (&*other).write(b"x").is_ok(),
                File::open("/dev/null").is_ok(),
                UnixDatagram::unbound().is_ok(),
                Command::new("true").status().is_ok(),
                pidfd_open(getpid(), PidfdFlags::empty()).is_ok(),
                test_kill_process(getpid()).is_ok(),
            ]
        };
        std::thread::spawn(actions).join().unwrap()
    }

    #[test]
    fn the_filter_leaves_only_the_socket() {
        assert_eq!(try_actions(false), [true; 7]);
        let expected = [true, false, false, false, false, false, false];
        assert_eq!(try_actions(true), expected);
    }
}
