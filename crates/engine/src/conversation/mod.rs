//! A conversation: one freeze, many commands in one sandbox, and one release.

mod capture;
mod interpreter;
mod named;
mod notebook;
mod outputs;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use s3diode_sandbox::{FileId, Session};
pub use s3diode_store::{Manifest, Name};
use s3diode_store::{Named, Names};
use s3diode_types::{Context, Error, Result, RunId, S3Url, Span};
use s3diode_upstream::{CancellationToken, interrupted};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

pub use self::capture::MAX_TEXT_BYTES;
pub use self::interpreter::MAX_IMAGE_BYTES;
use self::notebook::Notebook;
use self::outputs::CUT_SHORT;
pub use self::outputs::{Deleted, Written};
use crate::execute::Prepared;
pub use crate::files::ChangedFile;
use crate::files::{LeftOut, Since};
use crate::live::{Live, Start, Verdict};
use crate::plan::Plan;
use crate::{Config, Ending, Engine, Lock, Observer, Outcome, Reason, Receipt, Run, guarded};

/// Linux takes no longer argument.
const MAX_SHELL_BYTES: usize = (128 << 10) - 1;
const MAX_PYTHON_BYTES: usize = 4 << 20;
const MAX_NOTICES_OF_FILES: usize = 5;
const NEW_CONNECTION: &str = "this is a new connection: earlier variables are gone, and the outputs and the kept work files are back";
/// What Linux says of a full file system.
const NO_SPACE: &str = "No space left on device";
/// The exception of Python's `subprocess`, and the exit status of timeout(1), when they have killed a process.
const CHILD_TIMED_OUT: &str = "TimeoutExpired";
const TIMEOUT_STATUS: i32 = 124;

/// All that the operator decides.
#[derive(Debug)]
pub struct Terms {
    /// Its timeout is for the whole of one connection.
    pub config: Config,
    pub lock: Option<Lock>,
    pub python: OsString,
    pub name: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python,
    Shell,
}

#[derive(Debug)]
pub struct Command {
    pub language: Language,
    pub code: String,
    pub timeout: Duration,
}

/// The code chose the texts and the images. The host knows the rest, but `ok` can follow from `error`.
#[derive(Debug, Default, Serialize)]
pub struct Reply {
    pub ok: bool,
    pub stdout: String,
    pub stderr: String,
    /// The `repr` of a cell's last expression.
    pub value: Option<String>,
    pub error: Option<Exception>,
    /// Of a shell command.
    pub exit_code: Option<i32>,
    /// Each is a PNG.
    #[serde(skip)]
    pub images: Vec<Vec<u8>>,
    pub timed_out: bool,
    pub variables_lost: bool,
    pub truncated: bool,
    pub notices: Vec<String>,
    /// Those that this command made or changed.
    pub work_files: Vec<ChangedFile>,
    /// The command did not get to its own end.
    #[serde(skip)]
    was_killed: bool,
    /// Python or every process has been killed since the last reply.
    #[serde(skip)]
    has_deaths: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Exception {
    pub name: String,
    pub traceback: String,
}

#[derive(Debug)]
pub struct Conversation {
    run: Run,
    live: Live,
    notebook: Notebook,
    server: JoinHandle<Infallible>,
    clock: JoinHandle<()>,
    began: Instant,
    /// For the next reply.
    notices: Vec<String>,
    /// For the next reply that is a failure.
    hints: Vec<String>,
    /// No reply has said so yet.
    has_lost_variables: bool,
    /// The latest command was cancelled, so its outputs may be half written.
    is_cut_short: bool,
    left_out: BTreeSet<LeftOut>,
    /// The objects that a reply has said are not there as files.
    unshown: BTreeSet<S3Url>,
    /// As of the end of the last command.
    open_files: BTreeSet<FileId>,
    _turn: Option<File>,
}

/// How a conversation's client went away.
#[derive(Debug)]
pub enum Farewell {
    InGoodOrder,
    Interrupted,
}

impl Reply {
    /// Whether the command, or a process that it started, seems to have been killed or to have run out of space.
    fn tells_of_a_cut(&self) -> bool {
        let traceback = self.error.as_ref().map_or("", |error| &error.traceback);
        let is_out_of_space = [&self.stdout, &self.stderr, traceback]
            .iter()
            .any(|text| text.contains(NO_SPACE));
        let has_killed_a_child = self
            .error
            .as_ref()
            .is_some_and(|error| error.name.ends_with(CHILD_TIMED_OUT));
        let has_timed_out = self.exit_code == Some(TIMEOUT_STATUS);
        self.was_killed || is_out_of_space || has_killed_a_child || has_timed_out
    }
}

impl Command {
    pub fn check(&self) -> Result<()> {
        let most = if self.language == Language::Shell {
            MAX_SHELL_BYTES
        } else {
            MAX_PYTHON_BYTES
        };
        if self.code.len() > most || self.code.contains('\0') {
            return Err(
                Error::new(format!("the code has a NUL, or over {most} bytes"))
                    .help("send it in several parts"),
            );
        }
        Ok(())
    }
}

impl Engine {
    /// `receipt` is for the run if it is a new one. `on_start` gets that of the run in use.
    pub async fn converse(
        &self,
        Terms {
            mut config,
            lock,
            python,
            name,
        }: Terms,
        mut receipt: Receipt,
        on_start: impl FnOnce(&Receipt) -> Result<()>,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<Conversation, Box<Outcome>> {
        config.hold |= name.is_some();
        receipt.record.conversation = name.as_ref().map(Name::to_string);
        let begin = async {
            let (turn, earlier) = match &name {
                Some(name) => self
                    .take_name(name, &**observer, stop)
                    .await
                    .map(|(turn, run)| (Some(turn), run))?,
                None => (None, None),
            };
            on_start(earlier.as_ref().map_or(&receipt, Run::receipt))?;
            let is_resumed = earlier.is_some();
            Ok::<_, Error>((
                turn,
                earlier.map_or_else(|| self.begin(receipt.record.clone()), Ok)?,
                is_resumed,
            ))
        };
        let (turn, mut run, is_resumed) = match begin.await {
            Ok(begun) => begun,
            Err(error) => {
                receipt.never_started(error.clone());
                let ending = if stop.is_cancelled() {
                    Ending::Interrupted
                } else {
                    Ending::Failed(error)
                };
                return Err(Outcome::of(receipt, ending).into());
            }
        };

        let set_up = async {
            let plan = match is_resumed {
                true => self.plan_again(&run, &config, lock.as_ref())?,
                false => Plan::new(
                    &config,
                    lock,
                    &run.receipt.record.run,
                    &guarded::on_this_host(&self.home),
                )?,
            };
            let (command, keeps_inputs) = (&[python], name.is_some() && !is_resumed);
            let (prepared, mut live) = self
                .set_up(
                    &mut run,
                    Start {
                        config: &config,
                        command,
                        plan,
                        keeps_inputs,
                    },
                    observer,
                    stop,
                )
                .await?;
            // A client may connect anew for each call, which would give whoever watches S3 a round each time.
            let goes_to_s3 = run
                .receipt
                .record
                .destinations
                .iter()
                .any(|to| !to.is_folder());
            if goes_to_s3 && !config.release_on_close {
                live.hold.get_or_insert(Reason::Closed);
            }
            let Prepared {
                sandbox,
                listener,
                command,
                hints,
                ..
            } = prepared;
            let (stopper, lifetime) = (sandbox.stopper(), live.limits.timeout);
            let start = || {
                Ok::<_, std::io::Error>((
                    Notebook::new(Session::new(sandbox)?, command, live.limits)?,
                    tokio::net::TcpListener::from_std(listener)?,
                ))
            };
            let (mut notebook, listener) = start().context(|| "cannot start the sandbox")?;
            notebook.start(stop)?;
            if let Some(name) = name.as_ref().filter(|_| !is_resumed) {
                Names::of(&self.home).set(
                    name,
                    &Named {
                        run: run.receipt.record.run.clone(),
                        manifest: live.pin.name,
                    },
                )?;
            }
            let began = Instant::now();
            let server = tokio::spawn(
                live.gateway
                    .clone()
                    .serve(listener, live.limits.connections),
            );
            let clock = tokio::spawn(async move {
                tokio::time::sleep(lifetime).await;
                stopper.stop();
            });
            let mut notices = std::mem::take(&mut live.hints);
            notices.append(&mut live.unshown);
            if is_resumed {
                notices.extend(news_of_earlier_connections(&run.receipt));
            }
            Ok::<_, Ending>((live, notebook, server, clock, began, notices, hints))
        };
        match set_up.await {
            Ok((live, notebook, server, clock, began, notices, hints)) => {
                let left_out = BTreeSet::new();
                Ok(Conversation {
                    run,
                    live,
                    notebook,
                    server,
                    clock,
                    began,
                    notices,
                    hints,
                    has_lost_variables: is_resumed,
                    is_cut_short: false,
                    left_out,
                    unshown: BTreeSet::new(),
                    open_files: BTreeSet::new(),
                    _turn: turn,
                })
            }
            Err(_) if is_resumed && stop.is_cancelled() => {
                Err(Outcome::of(run.receipt, Ending::Interrupted).into())
            }
            Err(ending) if is_resumed => Err(Outcome::of(run.receipt, ending).into()),
            Err(ending) => Err(run.never_started(ending, stop).into()),
        }
    }
}

impl Conversation {
    pub fn id(&self) -> &RunId {
        &self.run.receipt.record.run
    }

    pub fn inputs(&self) -> &Manifest {
        self.live.gateway.manifest()
    }

    /// Blocks until the command has ended. `cancel` interrupts it.
    pub fn run(&mut self, command: &Command, cancel: &CancellationToken) -> Result<Reply> {
        command.check()?;
        self.is_cut_short = true;
        if cancel.is_cancelled() {
            return Err(interrupted());
        }
        let ran = self
            .ended()
            .map_or_else(|| self.notebook.run(command, cancel).ok(), |_| None);
        self.run.note_denials(&self.live.gateway);
        let Some(mut reply) = ran.filter(|_| !self.notebook.session.has_ended()) else {
            let _ = self.notebook.session.end();
            return Err(self
                .ended()
                .and_then(|ending| ending.error())
                .unwrap_or_else(sandbox_died));
        };
        self.take_in_files(&mut reply);
        reply.notices.append(&mut self.notices);
        reply.variables_lost |= std::mem::take(&mut self.has_lost_variables);
        if !reply.ok {
            reply.notices.append(&mut self.hints);
        }
        self.is_cut_short = cancel.is_cancelled();
        if self.is_cut_short {
            // Nobody reads this reply.
            (self.has_lost_variables, self.notices) = (reply.variables_lost, reply.notices.clone());
            self.notices.dedup();
        }
        Ok(reply)
    }

    /// Collects what a command has done to the files, and tells its reply.
    fn take_in_files(&mut self, reply: &mut Reply) {
        let has_areas = self.live.watched.files().has_areas();
        let open_now = if has_areas {
            self.notebook.session.files_open_for_writing()
        } else {
            BTreeSet::new()
        };
        let open_before = std::mem::replace(&mut self.open_files, open_now);
        let since = Since {
            is_last: false,
            open: &open_before | &self.open_files,
            was_cut: reply.tells_of_a_cut(),
            orphaned: if reply.has_deaths {
                &open_before - &self.open_files
            } else {
                BTreeSet::new()
            },
        };
        let left_out_before = std::mem::take(&mut self.left_out);
        self.collect(&since);

        for LeftOut { path, why, .. } in self
            .left_out
            .difference(&left_out_before)
            .take(MAX_NOTICES_OF_FILES)
        {
            reply
                .notices
                .push(format!("{path} is not an output: {why}"));
        }
        let mut files = self.live.watched.files();
        for path in files.cut_short().iter().take(MAX_NOTICES_OF_FILES) {
            reply.notices.push(format!("{path} {CUT_SHORT}"));
        }
        let unshown_before = std::mem::replace(&mut self.unshown, files.unshown());
        for url in self
            .unshown
            .difference(&unshown_before)
            .take(MAX_NOTICES_OF_FILES)
        {
            reply.notices.push(format!(
                "use {url} by its URL: its file is still open, or would not fit in half of --max-work-size"
            ));
        }
        reply.work_files = files.work.news();
    }

    /// Ends the sandbox and seals the run. It says whether the run is due, for the caller to release at once.
    pub async fn end(mut self, farewell: Farewell) -> (Outcome, bool) {
        let is_orderly = matches!(farewell, Farewell::InGoodOrder) && !self.is_cut_short;
        let has_deaths = !is_orderly || self.ended().is_some() || self.notebook.finish();
        // The processes that still have these open are about to be killed.
        let mut orphaned = self.notebook.session.files_open_for_writing();
        if has_deaths {
            orphaned.append(&mut self.open_files);
        }
        let since = Since {
            is_last: true,
            was_cut: has_deaths,
            orphaned,
            open: BTreeSet::new(),
        };
        let ending = self.ended().unwrap_or(if is_orderly {
            Ending::Exited(0)
        } else {
            Ending::Interrupted
        });
        let Self {
            mut run,
            live,
            notebook,
            server,
            clock,
            _turn,
            ..
        } = self;
        let ended = notebook.session.end().context(|| "cannot end the sandbox");
        clock.abort();
        server.abort();
        let _ = server.await;
        let (ending, verdict) = live
            .seal(
                &mut run,
                ended.map_or_else(Ending::Failed, |()| ending),
                since,
                async { Ok(()) },
            )
            .await;
        (
            Outcome {
                receipt: run.receipt,
                ending,
                release_failed: verdict == Verdict::Refused,
            },
            verdict == Verdict::Due,
        )
    }

    fn collect(&mut self, since: &Since) {
        let Live {
            watched, gateway, ..
        } = &self.live;
        self.left_out = BTreeSet::from_iter(watched.files().collect(gateway, since));
        watched
            .files()
            .refresh(gateway, &self.notebook.session, &self.open_files);
        watched.look_now();
    }

    fn ended(&self) -> Option<Ending> {
        let lifetime = self.live.limits.timeout;
        if self.began.elapsed() >= lifetime {
            let error = Error::new(format!(
                "the conversation has lasted {}, and runs no more code",
                Span(lifetime)
            ));
            return Some(Ending::TimedOut(
                error.help("the operator can raise --lifetime"),
            ));
        }
        self.notebook
            .session
            .has_ended()
            .then(|| Ending::Failed(sandbox_died()))
    }
}

fn news_of_earlier_connections(receipt: &Receipt) -> Vec<String> {
    let mut notices = vec![NEW_CONNECTION.to_owned()];
    for file in receipt
        .work_files
        .iter()
        .filter(|file| !file.kept)
        .take(MAX_NOTICES_OF_FILES)
    {
        notices.push(format!("the work file {} was not kept", file.path));
    }
    for path in receipt
        .record
        .lost_files
        .iter()
        .rev()
        .take(MAX_NOTICES_OF_FILES)
    {
        notices.push(format!("a crash lost changes to {path}"));
    }
    notices
}

fn sandbox_died() -> Error {
    Error::new("the sandbox has ended, and runs no more code")
        .help("its outputs are kept; start another conversation")
}
