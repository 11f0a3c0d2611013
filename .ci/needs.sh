# Sourced by the run scripts: installs missing Debian or Ubuntu packages where that is
# allowed, and otherwise names them. Writes to stderr only.

install_packages() {
    local as_root=()
    if [ "$(id -u)" -ne 0 ]; then
        as_root=(sudo)
        # Without a terminal nobody could answer a password prompt.
        [ -t 0 ] || as_root+=(-n)
    fi
    if command -v apt-get >/dev/null && "${as_root[@]}" true 2>/dev/null; then
        echo "Installing: $*" >&2
        local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
        # One dead repository fails the update, yet the packages may come from another.
        "${apt[@]}" update >&2 || true
        "${apt[@]}" install -y --no-install-recommends "$@" >&2 && return
    fi
    echo "Missing and could not be installed: $*" >&2
    echo "On Debian or Ubuntu, run: sudo apt-get install $*" >&2
    exit 1
}

# need_commands COMMAND:PACKAGE...
need_commands() {
    local pair missing=()
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    [ ${#missing[@]} -eq 0 ] || install_packages "${missing[@]}"
}

# need_header HEADER PACKAGE
need_header() {
    echo "#include <$1>" | "${CC:-cc}" -E -x c - >/dev/null 2>&1 || install_packages "$2"
}

need_build_tools() {
    need_commands "${CC:-cc}:gcc" make:make cmake:cmake
    need_header stdio.h libc6-dev
}

# Sets `python` and `pip` to those of build/python, which has PyTorch and what the tests use.
need_python_environment() {
    python=build/python/bin/python
    export PIP_ROOT_USER_ACTION=ignore
    pip="$python -m pip --quiet --disable-pip-version-check"
    [ ! -f build/python/complete ] || return 0
    rm -rf build/python
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$PWD/build/python" --channel conda-forge \
            python=3.12 'pytorch=2.13.*=cpu_generic*' pip >&2
    else
        # PyPI has only the CUDA build, which is larger but runs without a GPU too.
        need_commands python3:python3
        python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv python3-dev
        python3 -m venv build/python
        $pip install 'torch==2.13.*' >&2
    fi
    $pip install matplotlib nanobind numpy pyarrow pytest scikit-build-core >&2
    touch build/python/complete
}
