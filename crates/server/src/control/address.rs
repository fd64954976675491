//! The addresses on which the ports listen, and the URLs under which clients reach them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use s3diode_types::{Error, Result};

/// An address to listen on, written as `HOST:PORT`, or as `:PORT` for every IPv4 address.
#[derive(Clone, Copy, Debug)]
pub struct Address(pub(super) SocketAddr);

impl Address {
    pub fn is_loopback(&self) -> bool {
        self.0.ip().to_canonical().is_loopback()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let full = match text.rsplit_once(':') {
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            // Kubernetes gives a pod's IPv6 address without brackets.
            Some((host, port)) if host.parse::<Ipv6Addr>().is_ok() => format!("[{host}]:{port}"),
            _ => text,
        };
        match full.parse() {
            Ok(address) => Ok(Self(address)),
            Err(_) => Err(Error::invalid("it is not an IP address and a port")
                .help("write it like 10.0.0.5:7733 or [::]:7733")),
        }
    }
}

/// The URL of a server: `http` or `https`, a host, and perhaps a port.
#[derive(Clone, Debug)]
pub struct Url(http::Uri);

impl Url {
    pub fn host(&self) -> &str {
        self.0.host().unwrap_or_default()
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        if let Ok(url) = text.parse::<http::Uri>()
            && matches!(url.scheme_str(), Some("http" | "https"))
            && url.path() == "/"
            && !text.contains(['@', '?', '#'])
        {
            return Ok(Self(url));
        }
        Err(Error::invalid("it is not the URL of a server")
            .help("write it like http://10.0.0.5:7733"))
    }
}

/// This host's own address on one connection, which is an address that the caller can reach.
#[derive(Clone, Copy, Debug)]
pub struct LocalIp(pub IpAddr);

/// How clients reach a port that is listening.
#[derive(Clone, Debug)]
pub struct Origin {
    pub address: SocketAddr,
    pub advertised: Option<Url>,
    pub has_tls: bool,
}

impl Origin {
    /// The URL to give to a caller. A port that listens on every address is named by `local_ip`.
    pub fn url(&self, local_ip: LocalIp) -> String {
        if let Some(Url(url)) = &self.advertised {
            return url.to_string().trim_end_matches('/').to_owned();
        }
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address = SocketAddr::new(local_ip.0, address.port());
        }
        let scheme = if self.has_tls { "https" } else { "http" };
        format!("{scheme}://{address}")
    }
}
