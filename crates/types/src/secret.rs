//! The files in a project or an environment that usually hold credentials.

use std::path::Path;

/// Files and folders that are secret wherever they are.
const NAMES: [&str; 20] = [
    ".aws",
    ".azure",
    ".boto",
    ".condarc",
    ".docker",
    ".envrc",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".s3cfg",
    ".ssh",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
    "pip.conf",
    "rclone.conf",
];

/// Git's settings files, whose URLs of remotes may hold tokens.
const GIT_SETTINGS: [&str; 2] = ["config", "config.worktree"];

/// Pairs of a folder's name and a name that is secret only in that folder. These files hold an
/// environment's variables and settings.
const NAMES_IN_FOLDERS: [(&str, &str); 5] = [
    ("bin", "postactivate"),
    ("bin", "preactivate"),
    ("conda", "activate.d"),
    ("conda-meta", "state"),
    ("etc", "npmrc"),
];

/// A file such as `.env.example` shows which variables there are, without their values.
const TEMPLATE_ENDINGS: [&str; 3] = [".example", ".sample", ".template"];

/// Whether [`is_secret`] can be true for a path that ends in this name. It does not look at the
/// disk.
pub fn may_be_secret(name: &str) -> bool {
    NAMES.contains(&name)
        || GIT_SETTINGS.contains(&name)
        || is_dotenv(name)
        || is_activate(name)
        || NAMES_IN_FOLDERS.iter().any(|(_, secret)| *secret == name)
}

/// Whether the file or folder at this full path usually holds credentials.
pub fn is_secret(path: &Path) -> bool {
    let name = name_of(path);
    let folder = folder_name_of(path);
    if NAMES.contains(&name) || NAMES_IN_FOLDERS.contains(&(folder, name)) {
        return true;
    }
    // Submodules and work trees keep their settings further down in `.git`, and a bare repository
    // is called `NAME.git`.
    let is_in_repository = path
        .ancestors()
        .skip(1)
        .any(|above| name_of(above).ends_with(".git"));
    if GIT_SETTINGS.contains(&name) && is_in_repository {
        return folder.ends_with(".git") || path.with_file_name("HEAD").is_file();
    }
    // A virtual environment is often a folder called `.env`.
    is_activate_script(path) || (is_dotenv(name) && !path.is_dir())
}

/// Whether a path is one of the scripts that activate an environment in a shell.
pub fn is_activate_script(path: &Path) -> bool {
    folder_name_of(path) == "bin" && is_activate(name_of(path))
}

fn is_dotenv(name: &str) -> bool {
    let is_template = TEMPLATE_ENDINGS.iter().any(|ending| name.ends_with(ending));
    name.ends_with(".env") || (name.starts_with(".env.") && !is_template)
}

fn is_activate(name: &str) -> bool {
    let is_a_variant = ["activate.", "activate-", "activate~"]
        .iter()
        .any(|start| name.starts_with(start));
    name == "activate" || is_a_variant || name == "Activate.ps1"
}

/// The last part of a path, or `""` if there is none or it is not UTF-8.
fn name_of(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

fn folder_name_of(path: &Path) -> &str {
    path.parent().map(name_of).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_secrets_from_their_neighbours() {
        for path in [
            "/p/.env",
            "/p/.env.local",
            "/p/prod.env",
            "/p/a/.aws",
            "/p/.git/config",
            "/v/bin/activate.fish",
        ] {
            assert!(is_secret(path.as_ref()), "{path}");
            assert!(may_be_secret(name_of(path.as_ref())), "{path}");
        }
        for path in [
            "/p/.env.example",
            "/p/config",
            "/p/state",
            "/p/activate.py",
            "/p/id_rsa.pub",
            "/p/env",
        ] {
            assert!(!is_secret(path.as_ref()), "{path}");
        }
    }
}
