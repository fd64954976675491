//! System calls that would reach past the namespaces, or that only widen the kernel's surface.

use std::collections::BTreeMap;

use s3diode_types::{Error, Result};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

const REFUSED: &[libc::c_long] = &[
    // io_uring opens sockets without the calls that are filtered here.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Keyrings are inherited across namespaces, and request_key runs a helper on the host.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // These hold memory that belongs to no process and no folder, so no limit would count it.
    libc::SYS_memfd_create,
    libc::SYS_memfd_secret,
    libc::SYS_shmget,
    libc::SYS_msgget,
    libc::SYS_semget,
    // Namespaces and mounts need capabilities that the sandbox lacks; this is a second defence.
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_open_by_handle_at,
    // The kernel's log and counters show the host.
    libc::SYS_syslog,
    libc::SYS_perf_event_open,
    libc::SYS_fanotify_init,
    // These show when other runs open the files that they share with this run, or read those files
    // into memory.
    libc::SYS_inotify_init1,
    libc::SYS_inotify_add_watch,
    libc::SYS_mincore,
    SYS_CACHESTAT,
    // This call can drop a shared file from memory, which a later run could notice.
    libc::SYS_process_madvise,
    // The usual tools of kernel exploits, and of no use to an analysis.
    libc::SYS_bpf,
    libc::SYS_userfaultfd,
    libc::SYS_ptrace,
    libc::SYS_pidfd_getfd,
];

/// `cachestat` has this number on every architecture, and no name in libc yet.
const SYS_CACHESTAT: libc::c_long = 451;

/// Each system call with the cases in which it matches. A call without cases always matches.
type Calls = BTreeMap<libc::c_long, Vec<SeccompRule>>;

pub fn restrict(allow_unix_sockets: bool) -> Result<()> {
    for program in compile(allow_unix_sockets).map_err(Error::bug)? {
        seccompiler::apply_filter(&program)
            .map_err(|cause| Error::unsupported(cause.to_string()))?;
    }
    Ok(())
}

/// gVisor lets a process name any other as the receiver of a descriptor's signal. With `F_SETSIG`, the
/// code could make that signal SIGSTOP, and stop the guest's init.
pub fn refuse_choice_of_io_signal() -> Result<()> {
    const F_SETSIG: libc::c_int = 10;
    let rule = when([(1, Eq, F_SETSIG)]).map_err(Error::bug)?;
    let calls = Calls::from([(libc::SYS_fcntl, vec![rule])]);
    let program = answer(libc::EPERM, calls).map_err(Error::bug)?;
    seccompiler::apply_filter(&program).map_err(|cause| Error::unsupported(cause.to_string()))
}

/// A filter gives the same result for all the calls that it matches, so there is one filter for the
/// calls that fail, and one for the calls that succeed without effect.
///
/// `flock` and its `fcntl` forms are not filtered. A filter cannot tell a shared inode from a
/// private one, and SQLite needs those calls.
fn compile(allow_unix_sockets: bool) -> Result<[BpfProgram; 2], BackendError> {
    Ok([
        answer(libc::EPERM, refused(allow_unix_sockets)?)?,
        // `fadvise` can drop a shared file from memory. The kernel is free to ignore advice, so the
        // call succeeds and does nothing.
        answer(0, Calls::from([(libc::SYS_fadvise64, Vec::new())]))?,
    ])
}

/// A filter that skips these calls, and has them return this error.
fn answer(errno: libc::c_int, calls: Calls) -> Result<BpfProgram, BackendError> {
    let skip = SeccompAction::Errno(errno.cast_unsigned());
    let filter = SeccompFilter::new(
        calls,
        SeccompAction::Allow,
        skip,
        std::env::consts::ARCH.try_into()?,
    )?;
    let mut program = KILL_X32.to_vec();
    program.extend(BpfProgram::try_from(filter)?);
    Ok(program)
}

fn refused(allow_unix_sockets: bool) -> Result<Calls, BackendError> {
    use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX};
    // The positions of the arguments of `socket` and `socketpair`.
    const FAMILY: u8 = 0;
    const KIND: u8 = 1;
    const PROTOCOL: u8 = 2;

    // Only families that a network namespace contains are allowed. AF_VSOCK, for example, reaches
    // the hypervisor.
    let mut families = vec![AF_INET, AF_INET6, AF_NETLINK];
    if allow_unix_sockets {
        families.push(AF_UNIX);
    }
    let mut sockets = vec![
        when(families.into_iter().map(|allowed| (FAMILY, Ne, allowed)))?,
        // Libraries list the interfaces through NETLINK_ROUTE.
        when([
            (FAMILY, Eq, AF_NETLINK),
            (PROTOCOL, Ne, libc::NETLINK_ROUTE),
        ])?,
    ];
    for internet in [AF_INET, AF_INET6] {
        sockets.push(when([
            (PROTOCOL, Ne, 0),
            (PROTOCOL, Ne, libc::IPPROTO_TCP),
            (PROTOCOL, Ne, libc::IPPROTO_UDP),
            (FAMILY, Eq, internet),
        ])?);
    }

    let mut pairs = vec![when([(FAMILY, Ne, AF_UNIX)])?];
    if !allow_unix_sockets {
        // A socket of a datagram pair can still send to any path. For Unix sockets SOCK_RAW means
        // the same as SOCK_DGRAM, and the mask matches both.
        let is_datagram = (KIND, MaskedEq(libc::SOCK_DGRAM as u64), libc::SOCK_DGRAM);
        pairs.push(when([is_datagram])?);
    }

    let mut rules: Calls = REFUSED.iter().map(|call| (*call, Vec::new())).collect();
    rules.insert(libc::SYS_socket, sockets);
    rules.insert(libc::SYS_socketpair, pairs);
    // A lease on a shared file, and a watch on a shared folder, tell when another run opens it.
    rules.insert(
        libc::SYS_fcntl,
        vec![
            when([(1, Eq, libc::F_SETLEASE)])?,
            when([(1, Eq, libc::F_NOTIFY)])?,
        ],
    );
    // MADV_PAGEOUT drops a shared file from memory.
    rules.insert(
        libc::SYS_madvise,
        vec![when([(2, Eq, libc::MADV_PAGEOUT)])?],
    );
    // The core limit of 1 stays as it is: at 0 the kernel pipes dumps to the host again.
    rules.insert(libc::SYS_setrlimit, vec![when([(0, Eq, RLIMIT_CORE)])?]);
    let sets_limit = SeccompCondition::new(2, SeccompCmpArgLen::Qword, Ne, 0)?;
    rules.insert(
        libc::SYS_prlimit64,
        vec![SeccompRule::new(vec![
            condition((1, Eq, RLIMIT_CORE))?,
            sets_limit,
        ])?],
    );
    Ok(rules)
}

const RLIMIT_CORE: libc::c_int = rustix::process::Resource::Core as libc::c_int;

/// seccompiler kills a call from another architecture, but x32 counts as x86-64 and has other
/// numbers for the same calls: all of them with bit 30 set.
const KILL_X32: [sock_filter; 3] = [
    sock_filter {
        code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16,
        jt: 0,
        jf: 0,
        k: 0,
    },
    sock_filter {
        code: (libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K) as u16,
        jt: 0,
        jf: 1,
        k: 1 << 30,
    },
    sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_KILL_PROCESS,
    },
];

/// An argument's position, a comparison and a value.
type Test = (u8, SeccompCmpOp, libc::c_int);

/// A rule that matches if every test does.
fn when(tests: impl IntoIterator<Item = Test>) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(tests.into_iter().map(condition).collect::<Result<_, _>>()?)
}

/// Compares 32 bits, as the kernel does for an `int`: junk in the upper half changes nothing.
fn condition((argument, comparison, value): Test) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(
        argument,
        SeccompCmpArgLen::Dword,
        comparison,
        value.cast_unsigned().into(),
    )
}
