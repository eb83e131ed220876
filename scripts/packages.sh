# shellcheck shell=bash disable=SC2154
# Sourced after scripts/servers.sh: installs what tests need on Debian 12. Only Debian's own packages need root.

need_debian_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        echo "First run: sudo apt-get install --no-install-recommends ${missing[*]}" >&2
        return 1
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# cached FUNCTION FILE...: runs FUNCTION in an empty directory, once for each content of FUNCTION and the FILEs.
# The directory is left in $installed.
cached() {
    installed=$cache/drivers/$1-$(declare -f "$1" | cat - "${@:2}" | sha256sum | cut -c1-12)
    [[ ! -e $installed/.complete ]] || return 0
    echo "Installing ${1#install_} into $installed" >&2
    rm -rf "$installed"
    mkdir -p "$installed"
    (cd "$installed" || exit; "$1" "${@:2}")
    touch "$installed/.complete"
}

install_python() {
    python3 -m venv .
    bin/pip install --quiet --disable-pip-version-check --requirement "$1"
}
