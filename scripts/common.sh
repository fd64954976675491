# Shared by the scripts here. Everything that they install goes into .tools/, except system packages.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
tools=$root/.tools

say() { printf '\n==> %s\n' "$*" >&2; }
has() { command -v "$1" >/dev/null; }
fail() {
    printf 'error: %s\n  help: %s\n' "$1" "$2" >&2
    exit 1
}

# install_package DEBIAN_NAME [OTHER_NAME]
install_package() {
    local as_root=() name=${2:-$1}
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    say "Installing $1"
    if has apt-get; then
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1" >/dev/null
    elif has dnf; then
        "${as_root[@]}" dnf install -y -q "$name"
    elif has zypper; then
        "${as_root[@]}" zypper --non-interactive install "$name"
    elif has pacman; then
        "${as_root[@]}" pacman -S --needed --noconfirm "$name"
    else
        fail "$1 is missing, and so is a package manager that this script knows" "install it, then run this again"
    fi
}

need_rust() {
    has cargo || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    has cargo || fail "cargo is not on PATH" "install Rust 1.95 or later with rustup"
    has cc || install_package build-essential gcc
}

need_basics() {
    [ "$(uname -s)" = Linux ] || fail "the sandbox needs Linux" "use a Linux machine or VM"
    need_rust
    has bwrap || install_package bubblewrap
    has python3 || install_package python3
    python3 -c 'import ensurepip' 2>/dev/null || install_package python3-venv python3-pip
}

# fresh FOLDER TEXT: whether FOLDER was completed from the same TEXT. If not, it is removed.
fresh() {
    [ "$(cat "$1/.made-from" 2>/dev/null)" = "$1 $2" ] || { rm -rf "$1" && false; }
}
completed() { printf '%s %s' "$1" "$2" >"$1/.made-from"; }

# need_venv FOLDER REQUIREMENTS_FILE
need_venv() {
    fresh "$1" "$(cat "$2")" && return
    say "Making a Python environment in ${1#"$root"/}"
    python3 -m venv "$1"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check -r "$2"
    completed "$1" "$(cat "$2")"
}

# need_conda FOLDER PACKAGE...: false if there is no conda client.
need_conda() {
    local client
    fresh "$1" "${*:2}" && return
    client=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    say "Installing ${*:2} from conda-forge"
    "$client" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" || exit
    completed "$1" "${*:2}"
}

# need_npm_packages FOLDER FOLDER_WITH_A_LOCK
need_npm_packages() {
    has npm || install_package npm
    fresh "$1" "$(cat "$2/package-lock.json")" && return
    say "Installing the JavaScript packages of $2"
    mkdir -p "$1"
    cp "$2"/package{,-lock}.json "$1"
    npm ci --prefix "$1" --silent --ignore-scripts
    completed "$1" "$(cat "$2/package-lock.json")"
}

# need_runsc FOLDER: puts gVisor at FOLDER/runsc, and is false if there is none to be had. Debian 12's own package is
# too old, so the backport is unpacked. apt gets lists of its own for that, and the machine's sources stay as they are.
need_runsc() {
    local mirror options
    fresh "$1" runsc && return
    mkdir -p "$1/apt/lists/partial" "$1/apt/cache" "$1/apt/no-parts"
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 2>/dev/null | sed -n 1p)
    if [ -n "$mirror" ]; then
        say "Unpacking runsc from Debian's backports"
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" >"$1/apt/sources.list"
        options=(-o "Dir::Etc::sourcelist=$1/apt/sources.list" -o "Dir::Etc::sourceparts=$1/apt/no-parts")
        options+=(-o "Dir::State::lists=$1/apt/lists" -o "Dir::Cache=$1/apt/cache" -o "APT::Sandbox::User=$(id -un)")
        apt-get "${options[@]}" update -qq || exit
        (cd "$1/apt" && apt-get "${options[@]}" download -qq runsc && dpkg-deb --extract runsc_*.deb unpacked) || exit
        mv "$1/apt/unpacked/usr/bin/runsc" "$1/runsc"
    elif has runsc; then
        cp "$(command -v runsc)" "$1/runsc"
    else
        return 1
    fi
    rm -rf "$1/apt"
    completed "$1" runsc
}

# Sets $s3diode to the debug binary.
build() {
    say "Building"
    cargo build --locked --manifest-path "$root/Cargo.toml" "$@"
    local target
    target=$(cargo metadata --no-deps --format-version 1 --manifest-path "$root/Cargo.toml" |
        python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])')
    s3diode=$target/debug/s3diode
}
