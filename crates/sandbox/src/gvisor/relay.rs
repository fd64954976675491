//! Carrying the code's connections from gVisor's loopback to the gateway.
//!
//! ```text
//! the code ─TCP─► the guest's init ─Unix socket─► the outer init ─TCP─► the gateway
//! ```
//!
//! For each connection, the guest's init sends the port over the `dial` socket, and gets a new Unix
//! socket back. The outer init connects only on the loopback of the sandbox's empty network
//! namespace, where nothing but the gateway listens.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::net::{SendFlags, Shutdown};
use tokio::io::Interest;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

use crate::channel;

/// A system call is slow in the guest, so each one moves this much.
const BUFFER_BYTES: usize = 256 << 10;
/// A failure to accept or to dial means that descriptors have run out, which does not last.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);

/// A runtime with exactly one thread, however many connections there are.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
}

/// The guest's side: relays each connection to `listener`, for ever.
pub async fn accept_inside(listener: TcpListener, dial: Arc<UnixStream>) {
    loop {
        if accept_one(&listener, &dial).await.is_err() {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

async fn accept_one(listener: &TcpListener, dial: &UnixStream) -> io::Result<()> {
    let (client, _) = listener.accept().await?;
    // These two calls block the runtime's one thread, so no other listener can come between them.
    channel::send(dial, &listener.local_addr()?.port(), &[])?;
    let ((), [socket]) = channel::receive(dial)?;
    tokio::spawn(copy(client, socket));
    Ok(())
}

/// The outer init's side: answers on `dial` until the guest has ended.
pub fn start_outside(dial: UnixStream) -> io::Result<()> {
    let runtime = runtime()?;
    thread::Builder::new().spawn(move || while answer_dial(&dial, &runtime).is_ok() {})?;
    Ok(())
}

fn answer_dial(dial: &UnixStream, runtime: &Runtime) -> io::Result<()> {
    let (port, []) = channel::receive::<u16, 0>(dial)?;
    let Ok((socket, guest_end)) = UnixStream::pair() else {
        // The guest takes an answer without a socket as a failure of this one connection.
        return channel::send(dial, &(), &[]);
    };
    channel::send(dial, &(), &[guest_end.as_fd()])?;
    runtime.spawn(async move {
        let gateway = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        copy(gateway, socket.into()).await
    });
    Ok(())
}

/// Copies in both directions until both have ended. An error closes both sockets.
async fn copy(tcp: TcpStream, unix: OwnedFd) -> io::Result<()> {
    tcp.set_nodelay(true)?;
    let tcp = Socket::Tcp(tcp);
    let unix = UnixStream::from(unix);
    unix.set_nonblocking(true)?;
    let unix = Socket::Unix(tokio::net::UnixStream::from_std(unix)?);
    tokio::try_join!(copy_one_way(&tcp, &unix), copy_one_way(&unix, &tcp))?;
    Ok(())
}

async fn copy_one_way(from: &Socket, to: &Socket) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let read = || Ok(rustix::io::read(from, &mut buffer)?);
        let length = from.when_ready(Interest::READABLE, read).await?;
        if length == 0 {
            return Ok(rustix::net::shutdown(to, Shutdown::Write)?);
        }
        let mut unsent = &buffer[..length];
        while !unsent.is_empty() {
            let send = || Ok(rustix::net::send(to, unsent, SendFlags::NOSIGNAL)?);
            let sent = to.when_ready(Interest::WRITABLE, send).await?;
            unsent = &unsent[sent..];
        }
    }
}

enum Socket {
    Tcp(TcpStream),
    Unix(tokio::net::UnixStream),
}

impl Socket {
    /// Makes a system call, and waits for the socket only after the call has failed with EAGAIN.
    ///
    /// Tokio's own reads and writes also wait after a call that was short. On Linux that means that
    /// the socket is empty or full, but gVisor cuts a call short at the size of its buffer. No
    /// further event would come for the bytes that are left.
    async fn when_ready(
        &self,
        interest: Interest,
        call: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<usize> {
        match self {
            Self::Tcp(stream) => stream.async_io(interest, call).await,
            Self::Unix(stream) => stream.async_io(interest, call).await,
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(stream) => stream.as_fd(),
            Self::Unix(stream) => stream.as_fd(),
        }
    }
}
