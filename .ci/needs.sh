# Sourced by bench/run, tests/run and .ci/run: installs missing Debian or Ubuntu packages where that
# is allowed, and otherwise names them. Writes to stderr only.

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
