# shellcheck shell=bash
# Installers for the scripts beside this file. They print only to standard error.

tools=${LOCKSTRIDE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/lockstride/tools}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

need() {
    command -v "$1" >/dev/null || {
        echo "$(basename "$0"): this needs $1: $2" >&2
        exit 2
    }
}

# Two runs of apt at once would fail on its lock, so they take turns.
apt_get() {
    need apt-get "it installs Debian packages"
    mkdir -p "$tools"
    as_root flock "$tools" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >&2
}

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
    local package missing=()
    for package; do
        dpkg-query -W -f '${db:Status-Status} ${Architecture}\n' "$package" 2>/dev/null | grep -xE 'installed (amd64|all)' >/dev/null ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "installing ${missing[*]}" >&2
    apt_get update
    apt_get install -y --no-install-recommends "${missing[@]}"
}

# What the feature `mpi` builds with, and what its tests run.
install_mpi() {
    apt_install libmpich-dev mpich libclang-dev iproute2
}

# install_once NAME INSTALLER ARGUMENT...: calls `INSTALLER FOLDER ARGUMENT...` unless that has succeeded before.
install_once() {
    local folder=$tools/$1 installer=$2
    shift 2
    mkdir -p "$tools"
    (
        flock 9
        [ "$(cat "$folder.done" 2>/dev/null)" != "$installer $*" ] || exit 0
        echo "installing into $folder" >&2
        rm -rf "$folder" "$folder.done"
        mkdir "$folder"
        "$installer" "$folder" "$@" >&2
        echo "$installer $*" >"$folder.done"
    ) 9>"$folder.lock"
}

pip_into() {
    python3 -m pip --version >/dev/null 2>&1 || apt_install python3-pip
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --target "$@"
}

# Unoptimised, since a tool that runs once is quicker to run so than to optimise.
cargo_into() {
    cargo install --quiet --locked --debug --config 'profile.dev.package."*".opt-level=0' --config profile.dev.debug=0 \
        --root "$@"
}

conda_into() {
    need micromamba "see https://mamba.readthedocs.io"
    rmdir "$1"
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}
