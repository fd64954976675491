//! The process that makes a run's mounts for a user who is not root.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use s3diode_types::Result;

use super::{Namespace, Wanted, mounts};
use crate::{channel, sys, unused_id};

/// The name under which this binary is started as the helper.
pub const HELPER: &str = "/.s3diode/mounter";

/// Starts the helper, and waits for the namespaces that it makes.
pub(super) fn ask(wanted: &Wanted) -> io::Result<Namespace> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(HELPER)
        .env_clear()
        .current_dir("/")
        .process_group(0);
    command
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    if unused_id::is_needed() {
        let (user, group) = wanted.owner;
        command.uid(user).gid(group);
    }
    // Root's helper cannot reach an image by its path, so the helper starts in the image's root.
    let image = wanted.image.as_ref().map(File::open).transpose()?;
    if let Some(image) = &image {
        command.current_dir(format!("/proc/self/fd/{}", image.as_raw_fd()));
    }
    let mut helper = command.spawn()?;
    // The command's copy of the socket would keep the channel open if the helper died.
    drop(command);
    let answer = channel::send(&ours, wanted, &[]).and_then(|()| channel::receive_any(&ours));
    drop(ours);
    helper.wait()?;

    // The two namespaces come first, and the FUSE connection follows if there is one.
    let (mounted, mut descriptors) = answer?;
    let fuse = if descriptors.len() > 2 {
        descriptors.pop()
    } else {
        None
    };
    Ok(Namespace {
        mounted,
        fuse,
        to_join: Some(channel::exactly(descriptors)?),
    })
}

/// The helper's `main`. The namespaces outlive the helper through the descriptors that it sends.
pub fn help() -> Result<()> {
    let supervisor = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (wanted, []) = channel::receive::<Wanted, 0>(&supervisor)?;
    let (user, group) = wanted.owner;
    sys::unshare_user_and_mounts()?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;

    let (mounted, fuse) = mounts::mount_all(&wanted)?;
    let users = File::open("/proc/self/ns/user")?;
    let mounts = File::open("/proc/self/ns/mnt")?;
    let mut descriptors = vec![users.as_fd(), mounts.as_fd()];
    if let Some(fuse) = &fuse {
        descriptors.push(fuse.as_fd());
    }
    Ok(channel::send(&supervisor, &mounted, &descriptors)?)
}
