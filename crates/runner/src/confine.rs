//! Setting up the sandbox of a planned run: what it shows of the host, and the command in it.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use s3diode_config::Limits;
use s3diode_engine::{Ending, Engine, Observer, Planned};
use s3diode_sandbox::{Listeners, Lookup, Sandbox, Scratch, Spec, View};
use s3diode_types::{Context, Error, ErrorKind, IN, Result, WORK};

use crate::aws_names::{AwsNames, Sockets};
use crate::environment::{self, PORT};
use crate::files::{self, InputFolder};
use crate::image::{self, Image};
use crate::project::{Project, ProjectCopy};
use crate::{duckdb, exposure, machine, python_tools, scratch};

const DEFAULT_SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Models have learnt to keep their files here, so this path is a link to the work folder.
pub const FAMILIAR_WORK_FOLDER: &str = "/mnt/data";
const MAX_HINTS_OF_HIDDEN_PATHS: usize = 3;

/// A sandbox that is set up, and whose command has not started.
#[derive(Debug)]
pub struct Confined {
    pub sandbox: Sandbox,
    /// The gateway's sockets on the sandbox's loopback. They are the only ways in or out.
    pub listener: Sockets,
    /// The command as it is run inside.
    pub command: Vec<OsString>,
    /// The program that runs a conversation's shell commands.
    pub shell: &'static str,
    /// What may explain a failure of the command, and is not worth saying otherwise.
    pub hints: Vec<String>,
}

/// The state of `/in` and `/out` in a new sandbox.
#[derive(Debug)]
pub struct Folders {
    /// `None` if the run has no inputs, or if a mount is in the way.
    pub inputs: Option<InputFolder>,
    pub project: Option<ProjectCopy>,
    /// The folder on disk that holds the work folder and `/out`, with `--scratch`.
    pub scratch: Option<Scratch>,
    /// Why `/in` or `/out` is not as usual.
    pub hints: Vec<String>,
}

/// Sets up the sandbox, and notes on the receipt what it shows of the host.
pub fn confine(
    engine: &Engine,
    planned: &mut Planned,
    image: Option<&Image>,
    words: &[OsString],
    observer: &dyn Observer,
) -> Result<(Confined, Folders), Ending> {
    let plan = planned.plan();
    let config = planned.config();
    files::refuse_update_of_current_folder(&plan.destinations)?;
    for notice in &plan.notices {
        observer.notice(notice);
    }
    let mut inputs = None;
    if !plan.sources.is_empty() {
        inputs = Some(InputFolder::new(engine.cache().tree(planned.id())?));
    }
    let mut environment = environment::of_sandbox(planned.id(), plan, &config.variables)?;

    if let Some(image) = image {
        image::add_variables(image, &mut environment);
    }

    let project = Project::of(engine, planned)?;
    let mut view = view_with_mounts(engine, planned, image, project.as_ref())?;
    let shell = view.shell()?;
    let mut command = match &project {
        Some(project) => find_command(&mut view, &project.command_line(words))?,
        None => find_command(&mut view, words)?,
    };
    python_tools::provide(
        &mut view,
        &mut environment,
        &mut command,
        &config.sandbox,
        project.as_ref(),
    )?;
    if planned.is_conversation() {
        crate::conversation::kernel::provide(&mut view);
    }
    machine::show(config, &mut view, &mut environment);
    let mut hints = Vec::new();
    if let Some(hint) = duckdb::provide_extensions(&mut view)? {
        hints.push(hint);
    }
    hints.extend(hints_of_hidden_paths(&view, words));
    if let Some(project) = &project {
        hints.extend(project.hint_for(words));
    }
    exposure::refuse_outputs_around_programs(&view, &plan.destinations)?;
    let chosen = match project {
        Some(project) => Some(project.choose(engine, planned, &mut view, observer)?),
        None => None,
    };
    let masks = view.mask_secrets()?;
    if let Some(notice) = exposure::notice_of_masks(&masks) {
        observer.notice(&notice);
    }
    let masked = masks.iter().map(|mask| text_of(&mask.path)).collect();
    let mounts = view.mounts().iter().map(|path| text_of(path)).collect();
    view.add_link(FAMILIAR_WORK_FOLDER, WORK);
    let copies = inputs.as_ref().map(|folder| folder.copies.path());
    let covered_by_mounts = view.add_folders(copies, !plan.destinations.is_empty());
    for notice in view.notices() {
        observer.notice(notice);
    }

    let aws_names = AwsNames::provide(&plan.scope(), &mut view, &mut environment)?;
    let scratch = scratch::create(engine, planned, &view)?;
    let on_disk = match &scratch {
        Some(scratch) => Some(scratch.for_sandbox(config.limits.shared_memory_bytes())?),
        None => None,
    };

    let spec = Spec {
        backend: config.sandbox.backend,
        view,
        on_disk,
        command: command.clone(),
        environment,
        port: PORT,
        host_names: aws_names.host_names.clone(),
        limits: sandbox_limits(&config.limits),
    };
    let (sandbox, listener) = start_sandbox(spec, inputs.as_ref())
        .context(|| "cannot set up the sandbox, so nothing was run")?;
    let listener = aws_names.with_listeners(listener, &mut hints);
    planned.note_host_paths(mounts, masked);
    let mut folders = Folders::new(inputs, scratch, &covered_by_mounts);
    if let Some(chosen) = chosen {
        folders.project = Some(chosen.copy(engine, planned, &sandbox)?);
    }

    let confined = Confined {
        sandbox,
        listener,
        command,
        shell,
        hints,
    };
    Ok((confined, folders))
}

impl Folders {
    fn new(
        mut inputs: Option<InputFolder>,
        scratch: Option<Scratch>,
        covered_by_mounts: &[&str],
    ) -> Self {
        if covered_by_mounts.contains(&IN) {
            inputs = None;
        }
        let mut hints = Vec::new();
        for folder in covered_by_mounts {
            hints.push(format!("{folder} holds a mount, and not the run's files"));
        }
        Self {
            inputs,
            project: None,
            scratch,
            hints,
        }
    }
}

pub fn sandbox_limits(limits: &Limits) -> s3diode_sandbox::Limits {
    s3diode_sandbox::Limits {
        work_bytes: limits.work_bytes,
        processes: limits.processes,
        memory_bytes: limits.memory_bytes,
    }
}

/// Starts a sandbox whose `/in` shows `inputs`.
pub fn start_sandbox(spec: Spec, inputs: Option<&InputFolder>) -> Result<(Sandbox, Listeners)> {
    Sandbox::new(spec, |mount| match inputs {
        Some(folder) => folder.serve(mount),
        None => Ok(()),
    })
}

fn view_with_mounts(
    engine: &Engine,
    planned: &Planned,
    image: Option<&Image>,
    project: Option<&Project>,
) -> Result<View> {
    let mut guarded = engine.guarded_paths();
    guarded.extend(planned.plan().guarded());
    let current = std::env::current_dir().context(|| "cannot find the current folder")?;
    // The work folder stands for the project if there is one, and otherwise for the current folder.
    let mut start = current.clone();
    if let Some(project) = project {
        guarded.push(project.guarded());
        start = project.root.clone();
    }
    let mut view = match image {
        Some(image) => View::of_image(guarded, start, &image.root, image::search_path(image))?,
        None => View::new(guarded, start)?,
    };
    for path in &planned.config().mounts {
        view.mount(&current.join(path))?;
    }
    Ok(view)
}

/// Finds the program on the host, adds its installation to the view, and returns the command as it
/// is run inside.
fn find_command(view: &mut View, words: &[OsString]) -> Result<Vec<OsString>, Ending> {
    let search_path = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_SEARCH_PATH.into());
    let program = program_of(words);
    match view.command(words, &search_path, true)? {
        Lookup::Found(command) => Ok(command),
        Lookup::NotFound if view.has_image() => {
            let error = Error::not_found(format!("cannot run {program}: it is not in the image"));
            Err(Ending::NotFound(
                error.help("check the name and the image's PATH"),
            ))
        }
        Lookup::NotFound => {
            let error = Error::not_found(format!("cannot run {program}: command not found"));
            Err(Ending::NotFound(
                error.help("check the name and PATH, or give the full path"),
            ))
        }
        Lookup::NotExecutable => Err(not_started(
            &program,
            &io::ErrorKind::PermissionDenied.into(),
        )),
    }
}

/// A hint for each argument that names a path of the host that the sandbox does not show.
fn hints_of_hidden_paths(view: &View, words: &[OsString]) -> Vec<String> {
    let arguments = words.iter().skip(1);
    let hidden = arguments.filter(|word| view.hides(word.as_ref()));
    let mut hints = Vec::new();
    for word in hidden.take(MAX_HINTS_OF_HIDDEN_PATHS) {
        hints.push(format!(
            "{} is not in the sandbox: run from a folder above it, or --mount its full path",
            word.display()
        ));
    }
    hints
}

/// The program of a command, as the operator has typed it.
pub fn program_of(words: &[OsString]) -> String {
    match words.first() {
        Some(word) => word.display().to_string(),
        None => String::new(),
    }
}

/// The ending of a program that was found on the host, and could not be started.
pub fn not_started(program: &str, cause: &io::Error) -> Ending {
    let error = Error::invalid(format!("cannot run {program}: {cause}"));
    if cause.kind() != io::ErrorKind::NotFound {
        return Ending::NotExecutable(
            error.help("make it executable, or name its interpreter first"),
        );
    }
    Ending::NotFound(error.with_kind(ErrorKind::NotFound).help(
        "its interpreter or loader is not in the sandbox; check a script's #! line and line endings, or add --mount",
    ))
}

fn text_of(path: &Path) -> String {
    path.display().to_string()
}
