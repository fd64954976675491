//! What the supervisor and init say to each other, with the descriptors that go along.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Edit;

const MAX_DESCRIPTORS: usize = 8;
const MAX_MESSAGE_BYTES: u32 = 32 << 20;

/// The supervisor's first message. The environment travels here, where `ps` does not show it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub port: u16,
    pub max_tasks: Option<u64>,
    pub landlock_abi: i32,
    pub has_out: bool,
}

/// Init's first message. It comes with the listener, init's pidfd, `/proc`, `/tmp`, `/dev/shm`, and any `/out`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Confined;

/// The supervisor's later messages. Those that start a command come with its three standard streams.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The one command of the set-up. Init answers with [`Ended`], and takes no more requests.
    Run,
    /// One of several, in a process group of its own. Init answers with its pid and pidfd, or with an errno.
    Spawn(Vec<OsString>),
    /// To a process group.
    Signal(i32, Signal),
    KillAll,
    /// For a process that has ended. Init answers with its status.
    Wait(i32),
    /// Init answers with an errno, or with none and any new file.
    Edit(Edit),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Signal {
    Interrupt,
    Kill,
}

/// Init's last message.
#[derive(Debug, Serialize, Deserialize)]
pub enum Ended {
    Status(i32),
    NotStarted { errno: i32 },
}

pub fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    let length = u32::try_from(json.len())
        .map_err(io::Error::other)?
        .to_ne_bytes();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(
            socket,
            &[IoSlice::new(&length)],
            &mut control,
            SendFlags::NOSIGNAL,
        )
    })?;
    socket.write_all(&json)
}

/// Fails with `UnexpectedEof` if the other side has gone.
pub fn receive<T: DeserializeOwned, const N: usize>(
    socket: &UnixStream,
) -> io::Result<(T, [OwnedFd; N])> {
    receive_any(socket).and_then(|(message, descriptors)| Ok((message, exactly(descriptors)?)))
}

pub fn exactly<const N: usize>(descriptors: Vec<OwnedFd>) -> io::Result<[OwnedFd; N]> {
    descriptors
        .try_into()
        .map_err(|_| io::ErrorKind::InvalidData.into())
}

pub fn receive_any<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut length = [0; 4];
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut length)],
            &mut control,
            flags,
        )
    })?;
    if received.bytes < length.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = message {
            descriptors.extend(passed);
        }
    }
    let mut json = vec![0; u32::from_ne_bytes(length).min(MAX_MESSAGE_BYTES) as usize];
    socket.read_exact(&mut json)?;
    Ok((serde_json::from_slice(&json)?, descriptors))
}

pub fn is_readable(descriptor: impl AsFd, within: Option<Duration>) -> io::Result<bool> {
    let timeout = within
        .map(Timespec::try_from)
        .transpose()
        .map_err(io::Error::other)?;
    let mut polled = [PollFd::new(&descriptor, PollFlags::IN)];
    Ok(rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, timeout.as_ref()))? > 0)
}
