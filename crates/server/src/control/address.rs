//! The addresses on which the ports listen, and the URLs under which clients reach them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use s3diode_types::{Error, Result};

/// Where to listen, written as `HOST:PORT`, or as `:PORT` for every IPv4 address. `HOST,HOST:PORT`
/// is one port on several hosts, as Kubernetes lists the addresses of a dual-stack pod.
#[derive(Clone, Debug)]
pub struct Address {
    pub(super) first: SocketAddr,
    pub(super) others: Vec<SocketAddr>,
}

impl Address {
    /// Whether only this host can reach the port.
    pub fn is_loopback(&self) -> bool {
        self.first.ip().is_loopback() && self.others.iter().all(|other| other.ip().is_loopback())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.first)?;
        for other in &self.others {
            write!(f, " and {other}")?;
        }
        Ok(())
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let Some((hosts, port)) = text.rsplit_once(':') else {
            return Err(not_an_address());
        };
        // An empty host in a list is a mistake, and must not open the port on every address.
        let hosts = if hosts.is_empty() { "0.0.0.0" } else { hosts };
        let mut addresses = Vec::new();
        for host in hosts.split(',') {
            addresses.push(socket_address(host, port)?);
        }
        Ok(Self {
            first: addresses.remove(0),
            others: addresses,
        })
    }
}

fn socket_address(host: &str, port: &str) -> Result<SocketAddr> {
    let text = if host == "localhost" {
        format!("127.0.0.1:{port}")
    } else if host.parse::<Ipv6Addr>().is_ok() {
        // Kubernetes gives a pod's IPv6 address without brackets.
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    };
    let mut address: SocketAddr = text.parse().map_err(|_| not_an_address())?;
    // Clients reach an IPv4-mapped address, such as ::ffff:10.0.0.5, over IPv4.
    address.set_ip(address.ip().to_canonical());
    Ok(address)
}

fn not_an_address() -> Error {
    Error::invalid("it is not an IP address and a port")
        .help("write it like 10.0.0.5:7733 or [::]:7733")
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
    pub address: Address,
    pub advertised: Option<Url>,
    pub has_tls: bool,
}

impl Origin {
    /// The URL to give to a caller. A port with more than one address is named by `local_ip`.
    pub fn url(&self, local_ip: LocalIp) -> Result<String> {
        if let Some(Url(url)) = &self.advertised {
            return Ok(url.to_string().trim_end_matches('/').to_owned());
        }
        let mut address = self.address.first;
        if !self.address.others.is_empty() {
            address.set_ip(local_ip.0);
        } else if address.ip().is_unspecified() {
            if address.is_ipv4() && local_ip.0.is_ipv6() {
                let error = Error::invalid(format!(
                    "the request came over IPv6, so the server cannot tell which IPv4 address \
                     stands for {address}"
                ));
                return Err(error.help(
                    "start the server with --advertise, or with an IPv6 address in --listen",
                ));
            }
            address.set_ip(local_ip.0);
        }
        let scheme = if self.has_tls { "https" } else { "http" };
        Ok(format!("{scheme}://{address}"))
    }
}
