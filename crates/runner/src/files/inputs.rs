//! `/in`: the inputs as files. Each run has files of its own, since a shared inode carries times and locks.

use std::io;
use std::sync::{Arc, OnceLock};

use s3diode_engine::CancellationToken;
use s3diode_gateway::Gateway;
use s3diode_sandbox::{Fuse, Inputs};
use s3diode_store::Tree;
use s3diode_types::IN;
use s3diode_types::text::count;

use super::fuse::{self, Contents, NOTE};
use s3diode_config::Limits;
use s3diode_engine::Observer;

const MAX_COPIES: u64 = 100_000;

/// It is mounted before the freeze, and filled after it.
#[derive(Debug)]
pub struct InputFolder {
    /// For a machine without FUSE.
    pub copies: Tree,
    contents: Arc<OnceLock<Contents>>,
}

impl InputFolder {
    pub fn new(copies: Tree) -> Self {
        Self {
            copies,
            contents: Arc::default(),
        }
    }

    pub fn serve(&self, mount: Fuse) -> io::Result<()> {
        fuse::serve(mount, self.contents.clone())
    }

    /// Gives what the code should be told if the inputs are not there. They are on the gateway all the same.
    pub fn fill(
        &self,
        mounted: Inputs,
        gateway: &Arc<Gateway>,
        limits: &Limits,
        observer: &dyn Observer,
        stop: &CancellationToken,
    ) -> Option<String> {
        let manifest = gateway.manifest();
        let most = limits.in_files.unwrap_or(if mounted == Inputs::Fuse {
            u64::MAX
        } else {
            MAX_COPIES
        });
        let filled = match mounted {
            Inputs::Nothing => {
                return Some(format!(
                    "there is no {IN}: root needs CAP_SYS_ADMIN for it, or run as another user"
                ));
            }
            _ if manifest.len() as u64 > most => Err(format!(
                "there are more than {most}, which --max-in-files sets"
            )),
            Inputs::Copies => self.copy(gateway, stop),
            Inputs::Fuse => {
                self.contents
                    .get_or_init(|| Contents::Inputs(Arc::downgrade(gateway)));
                Ok(())
            }
        };
        if let Err(why) = filled {
            return Some(self.give_up(mounted, &why));
        }
        let mut left_out = manifest.without_nodes();
        let first = left_out.next()?;
        let inputs = count(left_out.count() + 1, "input");
        let hint = format!("{IN} lacks {inputs} whose key is no file's name, such as s3://{first}");
        observer.notice(&hint);
        Some(hint)
    }

    fn copy(&self, gateway: &Gateway, stop: &CancellationToken) -> Result<(), String> {
        if !self.copies.has_room(gateway.manifest()) {
            return Err(
                "there is no FUSE, and copies would take over half of the free disk space"
                    .to_owned(),
            );
        }
        let copied = self
            .copies
            .fill(gateway.manifest(), |input| match stop.is_cancelled() {
                true => Err(io::ErrorKind::Interrupted.into()),
                false => gateway.check_input(input),
            });
        copied.map_err(|cause| format!("they cannot be copied: {cause}"))
    }

    /// Puts a note in the place of the files, since code would take some of them for all.
    fn give_up(&self, mounted: Inputs, why: &str) -> String {
        let hint = format!("the inputs are not in {IN}, only at their s3:// URLs: {why}");
        let note = format!("{hint}\n");
        if mounted == Inputs::Fuse {
            self.contents.get_or_init(|| Contents::Note(note));
        } else {
            // On a full disk the folder stays empty, and the hint remains.
            let _ = self.copies.replace_with(NOTE, &note);
        }
        hint
    }
}
