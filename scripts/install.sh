# shellcheck shell=bash
# Installs what the other scripts need, if it is missing, and says so first. Source it from the
# project's root. System programs come from apt; all else goes under target/tools.

tools=$PWD/target/tools
PATH=$tools/python/bin:$PATH:/usr/sbin:/sbin:$HOME/.cargo/bin

announce() {
    echo "==> $*" >&2
}

as_root() {
    if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

# The Debian package that holds a program.
package_of() {
    case $1 in
        cc | c++) echo build-essential ;;
        node) echo nodejs ;;
        promtool) echo prometheus ;;
        redis-benchmark | redis-cli) echo redis-tools ;;
        systemd-analyze) echo systemd ;;
        *) echo "$1" ;;
    esac
}

install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "Install these with your package manager, then run this again: $*" >&2
        exit 1
    fi
    announce "Installing with apt-get, as root: $*"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
    # Debian starts a server when it installs one. The scripts start private ones.
    local package
    for package in "$@"; do
        if [[ -d /run/systemd/system && $package =~ ^(redis-server|prometheus|haproxy|nutcracker)$ ]]; then
            as_root systemctl disable --quiet --now "$package"
        fi
    done
}

# need_programs NAME...
need_programs() {
    local program missing=()
    for program in "$@"; do
        command -v "$program" >/dev/null || missing+=("$(package_of "$program")")
    done
    if [[ ${#missing[@]} -gt 0 ]]; then
        install_packages "${missing[@]}"
    fi
}

# need_library NAME PACKAGE
need_library() {
    # The loader complains, and goes on, if it cannot find the library.
    [[ -z $(LD_PRELOAD=$1.so env true 2>&1) ]] || install_packages "$2"
}

need_rust() {
    need_programs cc make
    if ! command -v cargo >/dev/null; then
        need_programs curl
        announce "Installing Rust with rustup, into ~/.rustup and ~/.cargo"
        curl --proto '=https' -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path
    fi
}

# need_python_packages REQUIREMENTS_FILE
need_python_packages() {
    local installed=$tools/python/${1//\//-}
    cmp -s "$1" "$installed" && return
    if [[ ! -x $tools/python/bin/pip ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
        python3 -m venv "$tools/python"
    fi
    announce "Installing $1 into target/tools/python"
    "$tools/python/bin/pip" install --quiet --disable-pip-version-check --requirement "$1"
    cp "$1" "$installed"
}

# need_node_packages DIRECTORY
need_node_packages() {
    local installed=$1/node_modules/.installed
    cmp -s "$1/package-lock.json" "$installed" && return
    need_programs node npm
    announce "Installing $1/package-lock.json into $1/node_modules"
    npm ci --prefix "$1" --silent --ignore-scripts
    cp "$1/package-lock.json" "$installed"
}

# need_conda_package NAME=VERSION: prints the directory of its programs.
need_conda_package() {
    local prefix=$tools/${1/=/-}
    if [[ ! -d $prefix/bin ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "$1 comes from conda-forge: install micromamba, then run this again." >&2
            exit 1
        fi
        announce "Installing $1 from conda-forge into target/tools"
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$1" >&2
    fi
    echo "$prefix/bin"
}
