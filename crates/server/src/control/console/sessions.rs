//! The browsers that are signed in, and the cookie by which each is known.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use http::{HeaderMap, header};
use s3diode_types::{Digest, Result};

use super::secret::Secret;
use crate::control::locked::locked;

/// A further sign-in ends the tenant's oldest session, so no tenant can end another tenant's.
const MAX_SESSIONS_PER_TENANT: usize = 64;

/// One browser's sign-in.
pub struct Session {
    /// The hash of the cookie's value. Only the browser has the value itself.
    key: Digest,
    pub tenant: Option<String>,
    /// What the person signed in with. Each request checks it again, since tokens rotate.
    pub secret: String,
    /// Every form that changes something has to carry this.
    pub csrf_token: Secret,
    /// The wall clock is used, since the monotonic clock stands still while a laptop sleeps.
    began: SystemTime,
}

/// The sessions of one server. They are only in memory, so a restart ends them all.
pub struct Sessions {
    table: Mutex<HashMap<Digest, Arc<Session>>>,
    cookie_name: String,
    cookie_path: String,
    session_time: Duration,
}

impl Sessions {
    pub fn new(port: u16, path: &str, session_time: Duration) -> Self {
        Self {
            table: Mutex::default(),
            // Browsers share cookies between the ports of a host, which may have several consoles.
            cookie_name: format!("s3diode-{port}"),
            cookie_path: path.to_owned(),
            session_time,
        }
    }

    /// Starts a session, and returns the `Set-Cookie` value for it.
    pub fn start(&self, tenant: Option<&str>, secret: &str, is_https: bool) -> Result<String> {
        let value = Secret::generate()?;
        let session = Session {
            key: Digest::of(value.text().as_bytes()),
            tenant: tenant.map(str::to_owned),
            secret: secret.to_owned(),
            csrf_token: Secret::generate()?,
            began: SystemTime::now(),
        };
        let mut table = locked(&self.table);
        table.retain(|_, other| !self.has_expired(other));
        let mut of_tenant = Vec::new();
        for other in table.values() {
            if other.tenant == session.tenant {
                of_tenant.push(other.clone());
            }
        }
        if of_tenant.len() >= MAX_SESSIONS_PER_TENANT
            && let Some(oldest) = of_tenant.iter().min_by_key(|other| other.began)
        {
            table.remove(&oldest.key);
        }
        table.insert(session.key, Arc::new(session));

        let mut cookie = self.cookie(value.text());
        if is_https {
            cookie += "; Secure";
        }
        Ok(cookie)
    }

    /// The session that a request's cookie names, unless it has ended.
    pub fn of_request(&self, headers: &HeaderMap) -> Option<Arc<Session>> {
        let table = locked(&self.table);
        for line in headers.get_all(header::COOKIE) {
            // Another server on this host may have set a cookie that is not ASCII.
            for cookie in String::from_utf8_lossy(line.as_bytes()).split(';') {
                if let Some((name, value)) = cookie.trim().split_once('=')
                    && name == self.cookie_name
                    && let Some(session) = table.get(&Digest::of(value.as_bytes()))
                    && !self.has_expired(session)
                {
                    return Some(session.clone());
                }
            }
        }
        None
    }

    pub fn end(&self, session: &Session) {
        locked(&self.table).remove(&session.key);
    }

    /// The `Set-Cookie` value with which a browser forgets its cookie.
    pub fn cookie_removal(&self) -> String {
        self.cookie("") + "; Max-Age=0"
    }

    fn cookie(&self, value: &str) -> String {
        let name = &self.cookie_name;
        let path = &self.cookie_path;
        format!("{name}={value}; Path={path}; HttpOnly; SameSite=Strict")
    }

    fn has_expired(&self, session: &Session) -> bool {
        let age = session.began.elapsed().unwrap_or_default();
        age >= self.session_time
    }
}
