//! The system calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::FdFlags;
use rustix::process::{Pid, WaitOptions};
use rustix::thread::UnshareFlags;

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// The kernel's Landlock ABI version, or 0 without Landlock.
pub fn landlock_abi() -> i32 {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call takes a null pointer and only returns a number.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0usize,
            VERSION,
        )
    };
    abi.try_into().unwrap_or(0).max(0)
}

/// Lets the command inherit `files`, and only that command: they stay close-on-exec here.
pub fn pass_to(command: &mut Command, files: Vec<OwnedFd>) {
    let inherit = move || {
        for file in &files {
            rustix::io::fcntl_setfd(file, FdFlags::empty())?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only calls fcntl, and neither allocates nor locks.
    unsafe { command.pre_exec(inherit) };
}

/// Closes descriptors that this process inherited. It must not have opened any of its own yet.
pub fn close_inherited(descriptors: Vec<RawFd>) {
    for descriptor in descriptors {
        // SAFETY: no Rust value owns an inherited descriptor above 2.
        unsafe { libc::close(descriptor) };
    }
}

/// Gives a signal its default action, because `exec` would pass an inherited "ignore" on.
pub fn default_action(signal: libc::c_int) {
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Makes this thread's reads from a terminal fail while the process is in the background. Otherwise
/// SIGTTIN would stop the whole process.
pub fn never_stop_for_input() {
    // SAFETY: the set is initialised by sigemptyset before use, and only this thread's mask
    // changes.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&raw mut set);
        libc::sigaddset(&raw mut set, libc::SIGTTIN);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
    }
}

/// Keeps the memory of a process that has many sandboxes small.
///
/// The FUSE server of each `/in` has a zeroed buffer of 16 MiB, of which it uses a few pages. glibc
/// maps such a block afresh only until the first one is freed. It then raises its threshold and clears
/// every later block by writing to it (mallopt(3)). Setting the threshold stops it from rising.
pub fn map_large_buffers_afresh() {
    #[cfg(target_env = "gnu")]
    for setting in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: the call takes two integers, and changes the setting under the allocator's own lock.
        unsafe { libc::mallopt(setting, 12 << 20) };
    }
}

/// Gives this thread, and the processes that it starts, a mount namespace of their own.
pub fn unshare_mounts() -> io::Result<()> {
    // SAFETY: the descriptor table stays shared, so no other thread's descriptors change meaning.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?)
}

/// Gives this process a user namespace and a mount namespace of its own. The kernel refuses this to
/// a process that has several threads.
pub fn unshare_user_and_mounts() -> io::Result<()> {
    // SAFETY: the descriptor table is not among what is unshared.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?)
}

/// Gives this process, which must have one thread, a user namespace of its own.
pub fn unshare_user() -> io::Result<()> {
    // SAFETY: the descriptor table is not among what is unshared.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) }?)
}

/// Starts the command in these namespaces, which it joins in their order.
pub fn start_in(command: &mut Command, namespaces: [OwnedFd; 2]) {
    let join = move || {
        for namespace in &namespaces {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only calls setns, and neither allocates nor locks.
    unsafe { command.pre_exec(join) };
}

/// Calls `visit` with a process that is alone in a new user namespace.
pub fn with_user_namespace<T>(visit: impl FnOnce(Pid) -> io::Result<T>) -> io::Result<T> {
    extern "C" fn exit_at_once(_: *mut libc::c_void) -> libc::c_int {
        0
    }
    // The child shares this process's memory and descriptors, because copying them takes longer than
    // all the rest. It keeps its namespace as a zombie, and has no exit signal, so only the wait below
    // reaps it.
    let flags = libc::CLONE_NEWUSER | libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK;
    // Elements of 16 bytes give the alignment of a stack. The 64 KiB have room for a signal's handler.
    let mut stack: Vec<u128> = Vec::with_capacity(4096);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // SAFETY: the child runs on `stack` and only returns. CLONE_VFORK suspends this thread until the
    // child has left this process's memory, so the stack outlives its use.
    let child = unsafe { libc::clone(exit_at_once, top.cast(), flags, std::ptr::null_mut()) };
    let child = checked(child.into())?;
    let child = child
        .try_into()
        .ok()
        .and_then(Pid::from_raw)
        .ok_or(io::ErrorKind::InvalidData)?;
    let result = visit(child);
    rustix::process::waitpid(
        Some(child),
        WaitOptions::from_bits_retain(libc::__WALL.cast_unsigned()),
    )?;
    result
}

/// Shows the owners of a detached mount tree as the user namespace maps them.
pub fn map_owners(tree: BorrowedFd<'_>, namespace: BorrowedFd<'_>) -> io::Result<()> {
    let userns_fd = namespace.as_raw_fd().cast_unsigned().into();
    set_mount_attribute(tree, libc::MOUNT_ATTR_IDMAP, userns_fd)
}

pub fn make_read_only(mount: BorrowedFd<'_>) -> io::Result<()> {
    set_mount_attribute(mount, libc::MOUNT_ATTR_RDONLY, 0)
}

fn set_mount_attribute(tree: BorrowedFd<'_>, attr_set: u64, userns_fd: u64) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set,
        attr_clr: 0,
        propagation: 0,
        userns_fd,
    };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let size = size_of_val(&attributes);
    // SAFETY: the path and the attributes outlive the call, and `size` is that of the attributes.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size,
        )
    };
    checked(result).map(drop)
}
