//! The sandbox's file system: an allow-list, fixed before any code runs.

mod copy;
mod guard;
mod install;
mod layout;
mod secrets;

use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use s3diode_types::{Context, Error, Result};

use self::copy::Copy;
use self::guard::Guard;
pub(crate) use self::install::is_executable;
pub(crate) use self::layout::{Layout, Mask};
pub use self::secrets::Masked;
use s3diode_types::Guarded;
pub(crate) use s3diode_types::{IN, OUT, WORK};

pub(crate) const TMP: &str = "/tmp";
pub(crate) const HOME: &str = "/tmp/sandbox/home";
pub(crate) const SHARED_MEMORY: &str = "/dev/shm";

pub(crate) const INIT: &str = "/.s3diode/init";

/// Programs and libraries, and the settings that they cannot do without. None holds a secret.
const SYSTEM: [&str; 22] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/fonts",
    "/etc/java",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/matplotlibrc",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/R",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
];
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The most entries of the current folder that a mount of it shows in the work folder.
const MAX_WORK_LINKS: usize = 1000;

#[derive(Debug)]
pub struct View {
    guard: Guard,
    current_folder: PathBuf,
    system: Vec<Exposed>,
    /// Parts of the system folders that are hidden again.
    masks: Vec<PathBuf>,
    exposed: Vec<Exposed>,
    /// Parts of those that are hidden again.
    secrets: Vec<PathBuf>,
    /// Installations, the command's own first.
    prefixes: Vec<PathBuf>,
    /// Each link's path and target.
    links: Vec<(PathBuf, PathBuf)>,
    copies: Vec<Copy>,
    notices: Vec<String>,
    /// What is mounted at `/in` if there is no FUSE.
    inputs: Option<PathBuf>,
    has_out: bool,
}

/// A host path that the code can read under the same spelling.
#[derive(Clone, Debug)]
struct Exposed {
    spelled: PathBuf,
    real: PathBuf,
}

impl Exposed {
    fn new(path: &Path) -> std::io::Result<Self> {
        Ok(Self {
            spelled: without_dots(path)?,
            real: path.canonicalize()?,
        })
    }
}

/// What a shell would make of a command's first word.
#[derive(Debug, PartialEq, Eq)]
pub enum Lookup {
    /// The command as it is to be run inside.
    Found(Vec<OsString>),
    NotFound,
    NotExecutable,
}

impl View {
    /// The system's folders and nothing else. `current_folder` is absolute and without links.
    pub fn new(guarded: Vec<Guarded>, current_folder: PathBuf) -> Result<Self> {
        let guard = Guard::new(guarded)?;
        let paths = SYSTEM.iter().map(PathBuf::from).chain(java_settings());
        let system: Vec<_> = paths.filter_map(|path| Exposed::new(&path).ok()).collect();
        let masks = guard.masks(&system)?;
        Ok(Self {
            guard,
            current_folder,
            system,
            masks,
            exposed: Vec::new(),
            secrets: Vec::new(),
            prefixes: Vec::new(),
            links: Vec::new(),
            copies: Vec::new(),
            notices: Vec::new(),
            inputs: None,
            has_out: false,
        })
    }

    /// Shows a file or folder read-only at its own path and, if it is beneath the current folder,
    /// at the same place beneath the work folder.
    pub fn mount(&mut self, path: &Path) -> Result<()> {
        let path = self.current_folder.join(path);
        let mount = |view: &mut Self| -> Result<()> {
            let Exposed { spelled, real } = view.expose(&path)?;
            view.add_installation(&spelled)?;
            if view.current_folder.starts_with(&real) {
                for entry in fs::read_dir(&view.current_folder)?.take(MAX_WORK_LINKS) {
                    let entry = entry?;
                    view.links
                        .push((Path::new(WORK).join(entry.file_name()), entry.path()));
                }
            } else if let Ok(name) = spelled.strip_prefix(&view.current_folder) {
                view.links.push((Path::new(WORK).join(name), real));
            }
            Ok(())
        };
        mount(self).context(|| format!("cannot mount {}", path.display()))
    }

    /// Puts a link to a host file, which this also shows, into the code's home folder.
    pub fn link_in_home(&mut self, name: &Path, target: &Path) -> Result<()> {
        let exposed = self
            .expose(target)
            .context(|| format!("cannot mount {}", target.display()))?;
        self.links.push((Path::new(HOME).join(name), exposed.real));
        Ok(())
    }

    /// Shows a FUSE mount or else the folder `inputs` at `/in`, and an empty folder that can be written to at `/out`.
    /// Call it last: it leaves out, and gives, each of the two that the host's own paths need.
    pub fn add_folders(&mut self, inputs: Option<&Path>, has_out: bool) -> Vec<&'static str> {
        let is_taken = |folder: &&str| {
            let exposed = self
                .system
                .iter()
                .chain(&self.exposed)
                .flat_map(|one| [&one.spelled, &one.real]);
            exposed
                .chain(self.links.iter().map(|(path, _)| path))
                .any(|path| path.starts_with(folder))
        };
        let wanted = [inputs.map(|_| IN), has_out.then_some(OUT)];
        let taken = Vec::from_iter(wanted.into_iter().flatten().filter(is_taken));
        self.inputs = inputs.filter(|_| !taken.contains(&IN)).map(Path::to_owned);
        self.has_out = has_out && !taken.contains(&OUT);
        taken
    }

    /// The folders, each with a `bin`, that the command and the mounts were installed into.
    pub fn prefixes(&self) -> &[PathBuf] {
        &self.prefixes
    }

    /// Every host path that the code can read, beside the system's folders.
    pub fn mounts(&self) -> Vec<PathBuf> {
        layout::outermost(
            self.exposed
                .iter()
                .map(|one| one.real.clone())
                .filter(|real| !self.is_system(real)),
        )
    }

    /// A path at or below `folder` that the code can read, or through which it reaches one.
    pub fn shown_in(&self, folder: &Path) -> Option<PathBuf> {
        for Exposed { spelled, real } in self.exposed.iter().chain(&self.system) {
            // A link on the way could be replaced too.
            let holders = spelled
                .ancestors()
                .skip(1)
                .filter_map(|above| above.canonicalize().ok());
            if holders
                .chain([real.clone()])
                .any(|path| path.starts_with(folder))
            {
                return Some(spelled.clone());
            }
        }
        None
    }

    /// Whether a path in the command line leads to a file on the host but to nothing inside.
    pub fn hides(&self, word: &Path) -> bool {
        let Some(real) = self
            .current_folder
            .join(word)
            .canonicalize()
            .ok()
            .filter(|real| real.is_file())
        else {
            return false;
        };
        let is_mounted =
            self.is_system(&real) || self.exposed.iter().any(|one| real.starts_with(&one.real));
        word.starts_with("..") || !(is_mounted || real.starts_with(&self.current_folder))
    }

    /// What the operator should know about files that were left out.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    pub(crate) fn search_path(&self) -> OsString {
        let bins = self
            .prefixes
            .iter()
            .map(|prefix| prefix.join("bin"))
            .filter(|bin| !bin.to_string_lossy().contains(':'));
        let folders: Vec<_> = bins
            .map(OsString::from)
            .chain([SYSTEM_PATH.into()])
            .collect();
        folders.join(":".as_ref())
    }

    fn expose(&mut self, path: &Path) -> Result<Exposed> {
        let exposed =
            Exposed::new(path).map_err(|cause| Error::from(cause).help("check the path"))?;
        if !self.is_system(&exposed.real) {
            self.guard.check_mount(&exposed.real)?;
        }
        self.exposed.push(exposed.clone());
        Ok(exposed)
    }

    fn is_system(&self, path: &Path) -> bool {
        self.system
            .iter()
            .any(|system| path.starts_with(&system.real))
            && !self.masks.iter().any(|mask| path.starts_with(mask))
    }
}

/// Debian keeps each JDK's settings in a folder of its own.
fn java_settings() -> impl Iterator<Item = PathBuf> {
    let names = fs::read_dir("/usr/lib/jvm")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name());
    names.filter_map(|name| {
        Some(format!("/etc/{}-openjdk", name.to_str()?.split_once("-openjdk")?.0).into())
    })
}

/// An absolute path without `.` or `..`, which keeps the links that come after the last `..`.
fn without_dots(path: &Path) -> std::io::Result<PathBuf> {
    let mut plain = PathBuf::new();
    for part in path.components() {
        plain.push(part);
        if part == Component::ParentDir {
            plain = plain.canonicalize()?;
        }
    }
    Ok(plain)
}
