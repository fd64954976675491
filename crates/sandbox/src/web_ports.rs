//! Listening on ports 80 and 443 of the sandbox's loopback, although nothing inside has a capability.
//!
//! A socket stays in the network namespace in which it was made. When it is bound to a port below
//! 1024, the kernel asks whether the calling process has `CAP_NET_BIND_SERVICE` in the user
//! namespace that owns that network namespace. The supervisor has: root as root, and any other user
//! as the maker of that user namespace. So init makes the sockets, and the supervisor binds them.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::channel;

pub const HTTP_PORT: u16 = 80;
pub const HTTPS_PORT: u16 = 443;
const BACKLOG: i32 = 1024;

/// The gateway's sockets on the sandbox's loopback. They are the only ways in or out.
#[derive(Debug)]
pub struct Listeners {
    /// The socket on the port that the [`Spec`](crate::Spec) names.
    pub own: TcpListener,
    /// An error if this machine does not let the supervisor bind the two ports.
    pub web: io::Result<WebListeners>,
}

#[derive(Debug)]
pub struct WebListeners {
    pub http: TcpListener,
    pub https: TcpListener,
}

/// Init's side: makes two sockets and hands them out. Init keeps no copy.
pub fn offer(supervisor: &UnixStream) -> io::Result<()> {
    let http = unbound_socket()?;
    let https = unbound_socket()?;
    channel::send(supervisor, &(), &[http.as_fd(), https.as_fd()])
}

impl Listeners {
    /// The supervisor's side: takes the sockets that init has offered, and listens on them.
    pub(crate) fn receive(own: OwnedFd, init: &UnixStream) -> io::Result<Self> {
        let ((), [http, https]) = channel::receive(init)?;
        Ok(Self {
            own: own.into(),
            web: listen_on_both(http, https),
        })
    }
}

fn unbound_socket() -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)
}

fn listen_on_both(http: OwnedFd, https: OwnedFd) -> io::Result<WebListeners> {
    Ok(WebListeners {
        http: listen(http, HTTP_PORT)?,
        https: listen(https, HTTPS_PORT)?,
    })
}

fn listen(socket: OwnedFd, port: u16) -> io::Result<TcpListener> {
    rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}
