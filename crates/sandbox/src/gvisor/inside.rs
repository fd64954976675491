//! The guest's init: the first process on gVisor's kernel.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::chown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::process::{DumpableBehavior, Uid};
use rustix::thread::CapabilitySet;
use s3diode_types::{Context, Result};

use super::guest::{BEAT, OVER};
use super::{outputs, relay};
use crate::arguments::ID;
use crate::channel::{self, Confined, Setup};
use crate::inside::{commands, listen, seccomp};
use crate::supervise::SAMPLE_EVERY;
use crate::sys;
use crate::web_ports::{HTTP_PORT, HTTPS_PORT};

/// Init's main thread, and the relay's.
const OWN_THREADS: u64 = 2;
/// A user id of the guest that is not the code's.
const OTHER_ID: u32 = 1;
/// A sign of life goes to the supervisor after this many counts, which is once a second.
const COUNTS_PER_BEAT: u32 = 20;

pub fn init() -> Result<()> {
    let supervisor = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (setup, [dial, alarm]) =
        channel::receive::<Setup, 2>(&supervisor).context(|| "cannot read the set-up")?;
    let mut listeners = Vec::new();
    for port in [setup.port, HTTP_PORT, HTTPS_PORT] {
        listeners.push(listen(port).context(|| format!("cannot listen on port {port}"))?);
    }

    // These folders are in the guest's memory, where killing the code would not free its files.
    for folder in ["/dev", "/dev/net"] {
        if Path::new(folder).exists() {
            chown(folder, Some(OTHER_ID), None).context(|| format!("cannot close {folder}"))?;
        }
    }
    take_own_identity().context(|| "cannot set the user ids")?;
    // gVisor answers for Unix sockets itself, and reaches none of the host's.
    let allow_unix_sockets = true;
    seccomp::restrict(allow_unix_sockets).context(|| "cannot apply seccomp")?;
    seccomp::refuse_choice_of_io_signal().context(|| "cannot apply seccomp")?;

    let runtime = relay::runtime().context(|| "cannot start the relay")?;
    let dial = Arc::new(UnixStream::from(dial));
    for listener in listeners {
        let _entered = runtime.enter();
        let listener = tokio::net::TcpListener::from_std(listener.into())?;
        runtime.spawn(relay::accept_inside(listener, dial.clone()));
    }
    runtime.spawn(count_tasks(setup.processes, alarm.into()));

    let null = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    channel::send(&supervisor, &Confined, &[])?;
    commands::serve(&supervisor, &setup)
}

/// Gives the code the same user id as under bubblewrap, and puts init out of its reach.
///
/// gVisor shows the sandbox's files as root's, so a user namespace renames root to the code's id.
/// gVisor also lets a process signal init if init's real or saved user id is its own, so init takes
/// another id for those two. A command has the code's id for all three, and no capability.
fn take_own_identity() -> io::Result<()> {
    let other = Uid::from_raw(OTHER_ID);
    rustix::thread::set_thread_res_uid(other, Uid::ROOT, other)?;
    sys::unshare_user()?;
    for capability in CapabilitySet::all() {
        // gVisor does not know the newest capabilities.
        let _ = rustix::thread::remove_capability_from_bounding_set(capability);
    }
    for map in ["/proc/self/uid_map", "/proc/self/gid_map"] {
        fs::write(map, format!("{ID} 0 1"))?;
    }
    Ok(rustix::process::set_dumpable_behavior(
        DumpableBehavior::NotDumpable,
    )?)
}

/// Writes [`OVER`] to `alarm` each time that the code's processes and threads come to be over `most`.
/// The supervisor cannot count them, because a thread of the guest is no thread of the host.
async fn count_tasks(most: u64, mut alarm: UnixStream) -> io::Result<()> {
    let mut was_over = false;
    loop {
        alarm.write_all(&[BEAT])?;
        for _ in 0..COUNTS_PER_BEAT {
            tokio::time::sleep(SAMPLE_EVERY).await;
            let tasks = u64::from(rustix::system::sysinfo().procs);
            let own = OWN_THREADS + outputs::THREADS.load(Ordering::SeqCst);
            let is_over = tasks.saturating_sub(own) > most;
            if is_over && !was_over {
                alarm.write_all(&[OVER])?;
            }
            was_over = is_over;
        }
    }
}
