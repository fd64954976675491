//! Leading clients that name an AWS host themselves to the gateway.
//!
//! In the sandbox, S3's host names resolve to the loopback (`names.rs`). The gateway answers there
//! on ports 80 and 443, with certificates from an authority that is made for the run
//! (`authority.rs`) and that only the sandbox trusts (`trust.rs`).

mod authority;
mod names;
mod trust;

use std::ffi::OsString;
use std::io;

use s3diode_gateway::{AwsListeners, Listeners, Scope};
use s3diode_sandbox::View;
use s3diode_types::{Context, Result};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use self::authority::Authority;
use self::names::Names;
pub use self::trust::variables;

/// musl ignores `nsswitch.conf`. For a name that is not in `/etc/hosts`, it would wait five seconds
/// for a name server on the loopback, where there is none.
const RESOLVER_SETTINGS: &str = "options timeout:0 attempts:1\n";

/// The names of one sandbox, and the TLS that answers for them.
pub struct AwsNames {
    /// Every name that is to resolve to the sandbox's loopback.
    pub host_names: Vec<String>,
    tls: TlsAcceptor,
    hint: Option<String>,
}

/// The gateway's sockets in one sandbox, before a runtime has taken them over.
pub struct Sockets {
    listeners: s3diode_sandbox::Listeners,
    tls: TlsAcceptor,
}

impl AwsNames {
    /// Makes the run's authority, and has the sandbox trust it. Call it after the mounts.
    pub fn provide(
        scope: &Scope,
        view: &mut View,
        environment: &mut Vec<(OsString, OsString)>,
    ) -> Result<Self> {
        let buckets: Vec<_> = scope.buckets().collect();
        let names = Names::of_buckets(&buckets);
        let authority = Authority::new().context(|| "cannot make the run's certificate")?;
        trust::provide(authority.certificate_pem(), view, environment);
        view.add_text("/etc/resolv.conf".into(), RESOLVER_SETTINGS);

        let mut host_names = Vec::new();
        for bucket in &buckets {
            host_names.push(format!("{bucket}.localhost"));
        }
        host_names.extend_from_slice(&names.all);
        Ok(Self {
            host_names,
            tls: authority.into_acceptor(names.all)?,
            hint: names.hint,
        })
    }

    /// Joins the names to the sockets of their sandbox, and adds a hint if some names do not work.
    pub fn with_listeners(
        self,
        listeners: s3diode_sandbox::Listeners,
        hints: &mut Vec<String>,
    ) -> Sockets {
        match &listeners.web {
            Ok(_) => hints.extend(self.hint),
            Err(cause) => hints.push(format!(
                "AWS's host names do not lead to the gateway in this run, since ports 80 and 443 of \
                 the sandbox could not be opened: {cause}; give clients the endpoint in \
                 AWS_ENDPOINT_URL, or give root CAP_NET_BIND_SERVICE"
            )),
        }
        Sockets {
            listeners,
            tls: self.tls,
        }
    }
}

impl Sockets {
    /// Hands the sockets to the runtime that the calling thread has entered.
    pub fn register(self) -> io::Result<Listeners> {
        let mut aws = None;
        if let Ok(web) = self.listeners.web {
            aws = Some(AwsListeners {
                http: TcpListener::from_std(web.http)?,
                https: TcpListener::from_std(web.https)?,
                tls: self.tls,
            });
        }
        Ok(Listeners {
            own: TcpListener::from_std(self.listeners.own)?,
            aws,
        })
    }
}

impl std::fmt::Debug for Sockets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.listeners.fmt(f)
    }
}
