# shellcheck shell=bash
# Sourced by the other scripts, from the repository's root: provides the server programs that they run.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/holdup

# fetch NAME SPEC...: puts the programs of these conda-forge packages first on PATH, installing them once.
# NAME is their directory in the cache, so it must change whenever a SPEC does.
fetch() {
    local prefix=$cache/$1
    if [[ ! -e $prefix/.complete ]]; then
        echo "Fetching $1 from conda-forge. This happens once, and starts by building the fetcher." >&2
        cargo run --locked --manifest-path scripts/conda-fetch/Cargo.toml -- "$prefix" "${@:2}"
    fi
    export PATH=$prefix/bin:$PATH
}

fetch_mysql() {
    local version=8.4.2
    fetch "mysql-$version" "mysql-server==$version" "mysql-client==$version"
}

# Exports MYSQLD, unless it names a server already.
need_mysqld() {
    if [[ -z ${MYSQLD:-} ]]; then
        fetch_mysql
        MYSQLD=$(command -v mysqld)
    fi
    export MYSQLD
}

# Exports REDIS_SERVER, unless it names a server already.
need_redis() {
    local version=8.8.0
    if [[ -z ${REDIS_SERVER:-} ]]; then
        fetch "redis-$version" "redis-server==$version"
        REDIS_SERVER=$(command -v redis-server)
    fi
    export REDIS_SERVER
}

# Puts a python3 on PATH: the system's, or else a fetched one.
need_python() {
    command -v python3 >/dev/null || fetch python-3.13 "python=3.13"
}

# need_mysqld_unless_url ARG...: need_mysqld, if a holdup command with these arguments will start a server.
need_mysqld_unless_url() {
    case " $* " in
        *" --url "* | *" --url="* | *" --help "* | *" -h "*) ;;
        *) need_mysqld ;;
    esac
}

# Puts a mysql shell on PATH: the one beside the server, the system's, or else a fetched one.
need_mysql_shell() {
    local beside
    beside=$(dirname "$MYSQLD")
    if [[ -x $beside/mysql ]]; then
        export PATH=$beside:$PATH
    elif ! command -v mysql >/dev/null; then
        fetch_mysql
    fi
}

# Simulated buyers use a socket each, and the usual limits of 256 or 1,024 open files are too few.
raise_file_limit() {
    if [[ $(ulimit -n) != unlimited ]] && (($(ulimit -n) < 10240)); then
        ulimit -S -n 10240 2>/dev/null || ulimit -S -n hard
    fi
}

# The targets are picked from the whole workspace, so that the features and so the build are those of scripts/test.
build_binaries() { cargo build --locked --workspace --bins --examples; }

# Prints where build_binaries puts them. Cargo's settings can move it.
built_directory() {
    cargo metadata --no-deps --format-version 1 | sed -E 's|.*"target_directory":"([^"]*)".*|\1/debug|'
}

# Exports BUILT, the directory of the debug binary and the throwaway server.
need_binaries() {
    if [[ -z ${BUILT:-} ]]; then
        build_binaries
        BUILT=$(built_directory)
    fi
    export BUILT
}
