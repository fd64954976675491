//! What every phase of a run works with: the state folder, the cache, and the way to S3.

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use s3diode_config::{Destination, guarded};
use s3diode_store::{Cache, Home, RunFolders, WorkStore};
use s3diode_types::{Access, Context, Error, Guarded, Location, Result, Sensitivity, resolve_path};
use s3diode_upstream::{CancellationToken, Remote, Upstream, interrupted};
use tokio::runtime::{Handle, RuntimeFlavor};

/// One user's runs and cache, and the way to S3. Clones share all of it.
#[derive(Clone, Debug)]
pub struct Engine {
    pub(crate) home: Home,
    pub(crate) folders: RunFolders,
    pub(crate) work_files: WorkStore,
    pub(crate) cache: Cache,
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) runtime: Handle,
    /// The files of a server that are guarded like the host's credentials.
    secrets: Arc<RwLock<Vec<PathBuf>>>,
}

impl Engine {
    /// Opens the folders that the environment names. The calling thread must have entered a runtime,
    /// whose threads then carry the requests to S3.
    pub fn from_env() -> Result<Self> {
        let home = Home::from_env()?;
        Ok(Self {
            folders: RunFolders::open(&home)?,
            work_files: WorkStore::of(&home),
            cache: Cache::open(&home)?,
            home,
            upstream: Arc::default(),
            runtime: Handle::try_current().map_err(Error::bug)?,
            secrets: Arc::default(),
        })
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Where the files that the code leaves in its work folder are kept.
    pub fn work_files(&self) -> &WorkStore {
        &self.work_files
    }

    /// The paths of this host that no sandbox and no input may hold.
    pub fn guarded_paths(&self) -> Vec<Guarded> {
        let mut guarded = guarded::on_this_host(&self.home);
        let secrets = self.secrets.read().unwrap_or_else(PoisonError::into_inner);
        for secret in secrets.iter() {
            // A secret may be rotated by pointing a link elsewhere, so its path is resolved each time.
            let mut paths = Vec::new();
            paths.extend(resolve_path(secret));
            // An output that held the link itself could replace the link.
            if let (Some(folder), Some(name)) = (secret.parent(), secret.file_name())
                && let Ok(folder) = resolve_path(folder)
                && !paths.contains(&folder.join(name))
            {
                paths.push(folder.join(name));
            }
            for path in paths {
                guarded.push(Guarded {
                    path,
                    what: "a secret of the server's",
                    sensitivity: Sensitivity::Throughout,
                });
            }
        }
        guarded
    }

    /// Adds a file of the server's to the guarded paths of every run that is planned from now on.
    pub fn guard(&self, secret: &Path) -> Result<()> {
        let secret = std::path::absolute(secret)?;
        let mut secrets = self.secrets.write().unwrap_or_else(PoisonError::into_inner);
        if !secrets.contains(&secret) {
            secrets.push(secret);
        }
        Ok(())
    }

    /// Runs a future on the calling thread, which is not one of the runtime's. Disk work inside the
    /// future therefore holds up no other run.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Does disk work for a caller that may be on one of the runtime's threads. That thread's other
    /// tasks move to another thread meanwhile.
    pub(crate) fn off_runtime<T>(&self, work: impl FnOnce() -> T) -> T {
        match self.runtime.runtime_flavor() {
            RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
            _ => work(),
        }
    }

    /// Opens a place for reading. It sends no request to S3.
    pub(crate) fn remote(&self, location: &Location, access: &Access) -> Remote {
        self.block_on(self.upstream.open(location, access))
    }

    /// Checks that the host has credentials for a destination, without a request to its bucket.
    pub(crate) fn check_credentials(
        &self,
        destination: &Destination,
        stop: &CancellationToken,
    ) -> Result<()> {
        let location = &destination.location;
        let check = self
            .upstream
            .check_credentials(location, &destination.access);
        let Some(result) = self.block_on(stop.run_until_cancelled(check)) else {
            return Err(interrupted());
        };
        result.context(|| format!("cannot use the destination {location}"))
    }

    /// The server that now stands in for AWS at a destination, if any does.
    pub(crate) fn endpoint_of(&self, destination: &Destination) -> Option<String> {
        if destination.is_folder() {
            return None;
        }
        self.block_on(self.upstream.endpoint(&destination.access))
    }
}
