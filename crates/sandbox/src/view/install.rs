//! Finding the command, and the installation that it needs in order to run.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::Access;
use s3diode_types::{Context, Error, Result};

use super::{Lookup, View, without_dots};

/// Only these parts of a prefix are shown, since the prefix may be `~/.local` or a project's root.
const VENV_PARTS: &[&str] = &[
    "bin",
    "lib",
    "lib64",
    "include",
    "share",
    "etc",
    "pyvenv.cfg",
];
const RUNTIME_PARTS: &[&str] = &["bin", "lib", "lib64"];
/// The kernel's own limits on links in a path, and on interpreters of interpreters.
const MAX_LINKS: usize = 40;
const MAX_INTERPRETERS: usize = 4;

impl View {
    /// Looks the command up in `search_path` and shows its installation. With `copy_named_files`,
    /// the regular files beneath the current folder that it names are copied to the work folder.
    pub fn command(
        &mut self,
        command: &[OsString],
        search_path: &OsStr,
        copy_named_files: bool,
    ) -> Result<Lookup> {
        let Some((word, arguments)) = command.split_first() else {
            return Ok(Lookup::NotFound);
        };
        let Some(program) = self.find(word, search_path)? else {
            return Ok(Lookup::NotFound);
        };
        if !is_executable(&program) {
            return Ok(Lookup::NotExecutable);
        }
        let mounted = std::mem::take(&mut self.prefixes);
        let mut prepare = || {
            // A script of the project's runs from its copy, beside the other copies.
            let is_own = word.as_bytes().contains(&b'/')
                && !chain(&program).iter().any(|hop| {
                    prefix_of(hop).is_some_and(|p| parts_of(p).is_some() && !self.is_project(p))
                });
            let is_copied = copy_named_files && is_own && self.copy_in(word)?;
            if !is_copied {
                self.add_program(&program, self.is_on_path(&program, search_path))?;
            }
            self.add_interpreters(&program, search_path)
                .map(|()| is_copied)
        };
        let is_copied = prepare()
            .context(|| format!("cannot mount the installation of {}", program.display()))?;
        self.prefixes.extend(mounted);
        if copy_named_files {
            self.copy_named_files(arguments)?;
        }
        let program = if is_copied {
            word.clone()
        } else {
            program.into()
        };
        Ok(Lookup::Found(
            std::iter::once(program)
                .chain(arguments.iter().cloned())
                .collect(),
        ))
    }

    fn find(&self, word: &OsStr, search_path: &OsStr) -> Result<Option<PathBuf>> {
        self.look_up(word, search_path)
            .map(|path| behind_shim(without_dots(&path)?))
            .transpose()
    }

    fn look_up(&self, word: &OsStr, search_path: &OsStr) -> Option<PathBuf> {
        if word.as_bytes().contains(&b'/') {
            Some(self.current_folder.join(word)).filter(|path| path.exists())
        } else {
            let folders = std::env::split_paths(search_path)
                .chain(self.prefixes.iter().map(|prefix| prefix.join("bin")));
            let files: Vec<_> = folders
                .map(|folder| self.current_folder.join(folder).join(word))
                .filter(|path| path.is_file())
                .collect();
            files
                .iter()
                .find(|path| is_executable(path))
                .or(files.first())
                .cloned()
        }
    }

    /// Only a program on `PATH` is trusted to link into another environment, as pipx's do.
    fn add_program(&mut self, program: &Path, is_on_path: bool) -> Result<()> {
        for (index, hop) in chain(program).into_iter().enumerate() {
            match prefix_of(&hop) {
                Some(prefix) if is_on_path || (index == 0 && !self.is_project(prefix)) => {
                    self.add_installation(prefix)?
                }
                Some(prefix) if index > 0 => self.add_base(prefix)?,
                _ => {}
            }
            self.expose(&hop)?;
        }
        Ok(())
    }

    /// A script that is not on `PATH` may be the untrusted code, which must not choose its own mounts.
    /// So its `#!` line counts only if it leads to the Python or node on `PATH`, or to a real Python
    /// beside it.
    fn add_interpreters(&mut self, program: &Path, search_path: &OsStr) -> Result<()> {
        let (mut script, is_trusted) = (program.to_owned(), self.is_on_path(program, search_path));
        for _ in 0..MAX_INTERPRETERS {
            let word =
                interpreter_of(&script).filter(|word| is_trusted || is_runtime(word.as_ref()));
            let Some(found) = word.and_then(|word| self.look_up(&word, search_path)) else {
                break;
            };
            let is_beside = found.parent() == script.parent() && is_python(&found);
            let is_on_path = is_trusted || self.is_on_path(&found, search_path);
            if !is_executable(&found) || !(is_on_path || is_beside) {
                break;
            }
            script = behind_shim(without_dots(&found)?)?;
            self.add_program(&script, is_on_path)?;
        }
        Ok(())
    }

    /// Whatever the current folder looks like, it is not an installation unless it is on `PATH`.
    fn is_project(&self, prefix: &Path) -> bool {
        prefix
            .canonicalize()
            .is_ok_and(|real| self.current_folder.starts_with(real))
    }

    fn is_on_path(&self, program: &Path, search_path: &OsStr) -> bool {
        let is_project = |folder: &PathBuf| folder.is_relative() || *folder == self.current_folder;
        std::env::split_paths(search_path)
            .any(|folder| !is_project(&folder) && program.parent() == Some(&folder))
    }

    /// Does nothing unless `prefix` is a virtual environment, or a conda, Python or node prefix.
    ///
    /// Whoever wrote the folder decides where its links and settings lead, so outside it they can
    /// add nothing but a base Python.
    pub(super) fn add_installation(&mut self, prefix: &Path) -> Result<()> {
        let Some(parts) = parts_of(prefix) else {
            return Ok(());
        };
        if !self.add_parts(prefix, parts)? {
            return Ok(());
        }
        // A virtual environment made with --copies has no link to its base.
        let settings = head_of(&prefix.join("pyvenv.cfg"));
        let settings = String::from_utf8_lossy(&settings);
        let pairs = settings
            .trim_start_matches('\u{feff}')
            .lines()
            .filter_map(|line| line.split_once('='));
        for (_, bin) in pairs.filter(|(name, _)| name.trim().eq_ignore_ascii_case("home")) {
            let base = Path::new(bin.trim())
                .parent()
                .filter(|base| base.is_absolute());
            base.map_or(Ok(()), |base| self.add_base(base))?;
        }
        // The links in `bin` may take other ways to the base than `home` does.
        let python = prefix.join("bin/python");
        if !settings.is_empty() && is_python(&python) {
            self.add_program(&python, false)
        } else {
            Ok(())
        }
    }

    fn add_base(&mut self, prefix: &Path) -> Result<()> {
        let is_base = has_python(prefix) && !self.is_project(prefix);
        if is_base {
            self.add_parts(prefix, RUNTIME_PARTS).map(drop)
        } else {
            Ok(())
        }
    }

    /// Whether the prefix is new.
    fn add_parts(&mut self, prefix: &Path, parts: &[&str]) -> Result<bool> {
        let real = prefix.canonicalize()?;
        let is_system =
            real.parent().is_none() || self.system.iter().any(|system| system.real == real);
        if is_system || self.prefixes.iter().any(|known| known == prefix) {
            return Ok(false);
        }
        self.prefixes.push(prefix.to_owned());
        for part in parts.iter().map(|part| prefix.join(part)) {
            if part
                .canonicalize()
                .is_ok_and(|part| part.starts_with(&real))
            {
                self.expose(&part)?;
            }
        }
        Ok(true)
    }
}

fn is_runtime(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    // A free-threaded build is called python3.14t.
    let plain = name
        .trim_end_matches('t')
        .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    ["python", "pypy", "node"].contains(&plain)
}

/// Whether a path leads to the interpreter of a base Python, whatever it is called itself.
fn is_python(program: &Path) -> bool {
    program
        .canonicalize()
        .is_ok_and(|real| is_runtime(&real) && prefix_of(&real).is_some_and(has_python))
}

fn has_python(prefix: &Path) -> bool {
    ["lib", "lib64"]
        .into_iter()
        .flat_map(|lib| fs::read_dir(prefix.join(lib)))
        .flatten()
        .flatten()
        .any(|folder| {
            folder.file_name().as_bytes().starts_with(b"py") && folder.path().join("os.py").exists()
        })
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

/// A path, and each one that it leads to as a symbolic link.
fn chain(path: &Path) -> Vec<PathBuf> {
    let next = |link: &PathBuf| without_dots(&link.parent()?.join(fs::read_link(link).ok()?)).ok();
    std::iter::successors(Some(path.to_owned()), next)
        .take(MAX_LINKS)
        .collect()
}

fn prefix_of(program: &Path) -> Option<&Path> {
    program
        .parent()
        .filter(|folder| folder.ends_with("bin"))?
        .parent()
}

fn parts_of(prefix: &Path) -> Option<&'static [&'static str]> {
    if prefix.join("pyvenv.cfg").is_file() {
        Some(VENV_PARTS)
    } else if prefix.join("conda-meta").is_dir() {
        Some(&[""])
    } else {
        (prefix.join("bin/node").is_file() || has_python(prefix)).then_some(RUNTIME_PARTS)
    }
}

/// The start of a regular file, or nothing.
fn head_of(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(4096).read_to_end(&mut head));
    }
    head
}

/// The program that runs a script: the one after `#!`, or after `env` there.
fn interpreter_of(script: &Path) -> Option<OsString> {
    let head = head_of(script);
    let line = head
        .strip_prefix(b"#!")?
        .split(|byte| *byte == b'\n')
        .next()?;
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let word = match words.next()? {
        env if env.ends_with(b"/env") => {
            words.find(|word| !word.starts_with(b"-") && !word.contains(&b'='))?
        }
        word => word,
    };
    Some(OsStr::from_bytes(word).into())
}

/// Asks pyenv, or a manager like it, which program a shim stands for. A shim inside would need the
/// manager and its settings, which are in the home folder.
fn behind_shim(path: PathBuf) -> Result<PathBuf> {
    let Some((manager, name)) = manager_of(&path).zip(path.file_name()) else {
        return Ok(path);
    };
    let mut which = Command::new(&manager);
    if let Some(root) = path.ancestors().nth(2) {
        which.env(
            format!(
                "{}_ROOT",
                manager
                    .file_name()
                    .unwrap_or_default()
                    .to_ascii_uppercase()
                    .display()
            ),
            root,
        );
    }
    let answer = which
        .arg("which")
        .arg(name)
        .stdin(Stdio::null())
        .output()
        .context(|| format!("cannot ask {}", manager.display()))?;
    let program = Path::new(OsStr::from_bytes(answer.stdout.trim_ascii()));
    if answer.status.success() && program.is_absolute() {
        return Ok(program.to_owned());
    }
    let said = String::from_utf8_lossy(&answer.stderr);
    Err(Error::new(format!(
        "{} stands for no program: {}",
        path.display(),
        said.lines().next().unwrap_or_default()
    ))
    .help("select a version that has it, or give the program's full path"))
}

/// The manager that a shim hands over to with `exec MANAGER exec`, if the shim is in a folder on
/// `PATH` called `shims`. This runs on the host, so a script that is merely shaped like one must not count.
fn manager_of(shim: &Path) -> Option<PathBuf> {
    let folder = shim.parent().filter(|folder| folder.ends_with("shims"))?;
    std::env::split_paths(&std::env::var_os("PATH")?)
        .find(|known| known == folder)
        .or_else(|| {
            let own = |variable| std::env::var_os(variable).map(PathBuf::from);
            [
                own("PYENV_ROOT"),
                own("HOME").map(|home| home.join(".pyenv")),
            ]
            .into_iter()
            .flatten()
            .find(|root| root.join("shims") == folder)
        })?;
    let head = String::from_utf8(head_of(shim)).ok()?;
    let manager = head
        .lines()
        .find_map(|line| Some(line.trim().strip_prefix("exec ")?.split_once(" exec ")?.0))?;
    Some(manager.trim_matches('"').into())
}
