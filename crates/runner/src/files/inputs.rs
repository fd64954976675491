//! `/in`, which shows the frozen inputs as files: through FUSE, or as copies where there is no FUSE.
//!
//! The cache's own files are never mounted. Two runs that shared an inode could signal to each other
//! through its access time and through flock.

use std::io;
use std::sync::{Arc, OnceLock};

use s3diode_config::Limits;
use s3diode_engine::{CancellationToken, Observer};
use s3diode_gateway::Gateway;
use s3diode_sandbox::{Fuse, Inputs};
use s3diode_store::{Manifest, Tree};
use s3diode_types::IN;
use s3diode_types::text::count;

use super::fuse::{self, Contents, NOTE};

/// The default of `--max-in-files` where each input has to be copied. With FUSE there is no limit.
const MAX_COPIES: u64 = 100_000;

/// The host's side of `/in`. The sandbox mounts the folder before the freeze, while it is empty, and
/// [`InputFolder::fill`] fills it afterwards.
#[derive(Debug)]
pub struct InputFolder {
    /// The folder that is mounted if the machine has no FUSE.
    pub copies: Tree,
    /// What the FUSE server shows. It is set once, after the freeze.
    contents: Arc<OnceLock<Contents>>,
    /// Whether [`InputFolder::fill`] has shown the inputs as files.
    pub has_files: bool,
}

impl InputFolder {
    pub fn new(copies: Tree) -> Self {
        Self {
            copies,
            contents: Arc::default(),
            has_files: false,
        }
    }

    /// Starts the FUSE server on a mount that the sandbox has made.
    pub fn serve(&self, mount: Fuse) -> io::Result<()> {
        fuse::serve(mount, self.contents.clone())
    }

    /// Shows the frozen inputs. If any are not there as files, it returns a hint that says why. The
    /// code can read every input by its URL in any case.
    pub fn fill(
        &mut self,
        mounted: Inputs,
        gateway: &Arc<Gateway>,
        limits: &Limits,
        observer: &dyn Observer,
        stop: &CancellationToken,
    ) -> Option<String> {
        let default_max_files = match mounted {
            Inputs::Fuse => u64::MAX,
            Inputs::Copies => MAX_COPIES,
            Inputs::Nothing => {
                return Some(format!(
                    "there is no {IN}: root needs CAP_SYS_ADMIN for it, or run as another user"
                ));
            }
        };
        let manifest = gateway.manifest();
        let max_files = limits.in_files.unwrap_or(default_max_files);
        if manifest.len() as u64 > max_files {
            let why = format!("there are more than {max_files}, which --max-in-files sets");
            return Some(self.replace_with_note(mounted, &why));
        }
        if mounted == Inputs::Fuse {
            self.contents
                .get_or_init(|| Contents::Inputs(Arc::downgrade(gateway)));
        } else if let Err(why) = self.copy_inputs(gateway, stop) {
            return Some(self.replace_with_note(mounted, &why));
        }
        self.has_files = true;

        let hint = hint_of_keys_without_files(manifest)?;
        observer.notice(&hint);
        Some(hint)
    }

    /// The error says why the inputs are not there as files.
    fn copy_inputs(&self, gateway: &Gateway, stop: &CancellationToken) -> Result<(), String> {
        let manifest = gateway.manifest();
        if manifest.has_staged() {
            return Err("there is no FUSE, and inputs on a stage are not downloaded".to_owned());
        }
        if !self.copies.has_room(manifest) {
            let why = "there is no FUSE, and copies would take over half of the free disk space";
            return Err(why.to_owned());
        }
        let copied = self.copies.fill(manifest, |input| {
            if stop.is_cancelled() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            gateway.check_input(input)
        });
        copied.map_err(|cause| format!("they cannot be copied: {cause}"))
    }

    /// Makes a note the only file in `/in`, because the code would take some of the inputs for all of
    /// them. Returns the note's text as a hint.
    fn replace_with_note(&self, mounted: Inputs, why: &str) -> String {
        let hint = format!("the inputs are not in {IN}, only at their s3:// URLs: {why}");
        let note = format!("{hint}\n");
        if mounted == Inputs::Fuse {
            self.contents.get_or_init(|| Contents::Note(note));
        } else {
            // On a full disk the folder stays empty, and the hint still says why.
            let _ = self.copies.replace_with(NOTE, &note);
        }
        hint
    }
}

/// A hint about the inputs that no file can stand for, such as `a//b`, if there are any.
fn hint_of_keys_without_files(manifest: &Manifest) -> Option<String> {
    let mut paths = manifest.without_nodes();
    let first = paths.next()?;
    let inputs = count(paths.count() + 1, "input");
    Some(format!(
        "{IN} lacks {inputs} whose key is no file's name, such as s3://{first}"
    ))
}
