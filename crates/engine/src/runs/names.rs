//! Runs by name. A named conversation outlives its connections, and between them it is a held run.

use std::collections::HashSet;
use std::fs::File;
use std::time::Instant;

use s3diode_config::Lock;
use s3diode_store::{Name, Names};
use s3diode_types::{Digest, Error, ErrorKind, Result, RunId};
use s3diode_upstream::CancellationToken;

use super::Runs;
use crate::observer::Observer;
use crate::receipt::{Reason, Receipt, Record, State};
use crate::storage::{Head, Run, inputs_lock_path, read};
use crate::wait;

/// The word for the run that started last.
const LAST: &str = "last";

/// The name of a conversation, which no other connection can use while this lives.
#[derive(Debug)]
pub struct NameFlock {
    pub name: Name,
    file: File,
}

impl Drop for NameFlock {
    /// A child process that another thread is just starting has a copy of the descriptor, so closing
    /// the file would not end the flock at once.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

/// A conversation's name, and its run if the conversation is still open.
#[derive(Debug)]
pub struct TakenName {
    pub(crate) flock: NameFlock,
    pub(crate) open_run: Option<Run>,
}

impl TakenName {
    /// The receipt of the earlier connections, if the conversation is still open.
    pub fn receipt(&self) -> Option<&Receipt> {
        self.open_run.as_ref().map(|run| &run.receipt)
    }
}

impl Runs<'_> {
    /// A run by its id, by the name of its conversation, or as `last`.
    pub fn find(self, text: &str) -> Result<RunId> {
        let id = text.parse::<RunId>();
        if id.as_ref().is_ok_and(|id| self.exists(id)) {
            return id;
        }
        if let Ok(name) = text.parse()
            && let Some(named) = self.names().get(&name)?
        {
            return Ok(named.run);
        }
        if text.eq_ignore_ascii_case(LAST) {
            return self.last();
        }
        id
    }

    /// An id starts with the second in which its run began, so only the latest second's records are read.
    fn last(self) -> Result<RunId> {
        let mut ids = self.engine.folders.ids()?;
        ids.retain(|id| self.exists(id));
        let latest_second = ids.last().and_then(second_of);
        let mut records = Vec::new();
        for id in &ids {
            if second_of(id) == latest_second {
                records.push(read::record(self.engine, id)?);
            }
        }
        match records.into_iter().max_by_key(|record| record.started) {
            Some(record) => Ok(record.run),
            None => Err(Error::not_found("there are no runs").help("start one with `s3diode run`")),
        }
    }

    /// Waits until no other process has the conversation, and takes it.
    pub fn take_name(
        self,
        name: &Name,
        observer: &dyn Observer,
        stop: &CancellationToken,
    ) -> Result<TakenName> {
        let began = Instant::now();
        let mut has_told = false;
        loop {
            if let Some(taken) = self.try_take_name(name)? {
                return Ok(taken);
            }
            if began.elapsed() > wait::NOTICE_AFTER && !has_told {
                observer.notice(&format!(
                    "waiting for the other process that has the conversation {name}"
                ));
                has_told = true;
            }
            wait::before_next_try(stop)?;
        }
    }

    /// `None` while another process has the name.
    pub(super) fn try_flock_name(self, name: &Name) -> Result<Option<NameFlock>> {
        let Some(file) = self.names().try_flock(name)? else {
            return Ok(None);
        };
        Ok(Some(NameFlock {
            name: name.clone(),
            file,
        }))
    }

    fn try_take_name(self, name: &Name) -> Result<Option<TakenName>> {
        self.refuse_hosted(name)?;
        let Some(flock) = self.try_flock_name(name)? else {
            return Ok(None);
        };
        let mut taken = TakenName {
            flock,
            open_run: None,
        };
        let id = match self.names().get(name)? {
            Some(named) if self.exists(&named.run) => named.run,
            _ => return Ok(Some(taken)),
        };
        // Taking a run reads its record and its outputs, whose lengths its code chose. The new
        // conversation's freeze comes next, and S3 would see the delay.
        let head = Head::read(self.engine, &id)?;
        if !head.state.is_live() && !is_open(head) {
            return Ok(Some(taken));
        }
        // The name is free, but an operator may be releasing its run.
        let Some(run) = self.try_take(&id)? else {
            return Ok(None);
        };
        if is_open(Head::of(run.record())) {
            if has_tried_to_leave(run.record()) {
                return Err(runs_no_more_code(name));
            }
            taken.open_run = Some(run);
        }
        Ok(Some(taken))
    }

    /// A hosted conversation has its run's id as its name, and only a server may go on with it.
    fn refuse_hosted(self, name: &Name) -> Result<()> {
        if let Ok(id) = name.to_string().parse()
            && let Ok(record) = read::record(self.engine, &id)
            && record.is_hosted()
        {
            let cause = format!("the conversation {name} is hosted by `s3diode serve`");
            return Err(
                Error::conflict(cause).help("reach it through that server, or use another name")
            );
        }
        Ok(())
    }

    /// The lock of a conversation's inputs, if the conversation is open and its lock can be read.
    pub fn kept_lock(self, name: &Name) -> Option<Lock> {
        let id = self.names().get(name).ok()??.run;
        if !self.is_open_conversation(&id) {
            return None;
        }
        Lock::read_own(&inputs_lock_path(&self.engine.folders.get(&id))).ok()
    }

    /// The freezes of the open conversations, which have to stay in the cache. If an input had to be
    /// fetched again, S3 could decide whether the conversation goes on.
    ///
    /// Every freeze waits while an eviction calls this, so it reads only the head of each record.
    pub(crate) fn freezes_of_conversations(self) -> Result<HashSet<Digest>> {
        let names = self.names();
        let mut freezes = HashSet::new();
        for name in names.all()? {
            let named = match names.get(&name) {
                Ok(Some(named)) => named,
                Ok(None) => continue,
                // The file may be readable again later, and the conversation would then go on.
                Err(error) if error.kind == ErrorKind::Io => return Err(error),
                Err(_) => continue,
            };
            let may_be_open = match Head::read(self.engine, &named.run) {
                Ok(head) => is_open(head),
                Err(error) => error.kind != ErrorKind::NotFound,
            };
            if may_be_open {
                freezes.insert(named.manifest);
            }
        }
        Ok(freezes)
    }

    /// The digests of the images that open conversations will need again. Only `gc` asks for them,
    /// and holds up no freeze meanwhile, so this may read whole records.
    pub fn images_of_conversations(self) -> Result<Vec<s3diode_types::LabelledDigest>> {
        let names = self.names();
        let mut digests = Vec::new();
        for name in names.all()? {
            if let Ok(Some(named)) = names.get(&name)
                && self.is_open_conversation(&named.run)
                && let Ok(record) = read::record(self.engine, &named.run)
                && let Some(image) = &record.image
            {
                digests.push(image.digest);
            }
        }
        Ok(digests)
    }

    fn is_open_conversation(self, id: &RunId) -> bool {
        Head::read(self.engine, id).is_ok_and(is_open)
    }

    pub(super) fn names(self) -> Names {
        Names::of(&self.engine.home)
    }
}

fn second_of(id: &RunId) -> Option<&str> {
    let (second, _random) = id.as_str().rsplit_once('-')?;
    Some(second)
}

/// Once anything has left, the name stands for a new conversation.
pub(super) fn is_open(head: Head) -> bool {
    matches!(head.state, State::Held | State::Running) && !head.has_sent
}

/// A release that fails has still shown names and times to the destination. More code in the same
/// conversation could get a second message out.
pub(super) fn has_tried_to_leave(record: &Record) -> bool {
    // A record of format version 1 shows the attempt only by its reason. So this also counts a
    // release that failed before its first request.
    record.release_attempted || record.reason() == Some(Reason::ReleaseFailed)
}

fn runs_no_more_code(name: &Name) -> Error {
    let cause =
        format!("the conversation {name} runs no more code, since its release has been tried");
    Error::conflict(cause).help(format!(
        "finish it with `s3diode runs release {name}` or `s3diode runs discard {name}`, or use another name"
    ))
}
