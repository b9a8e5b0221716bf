# shellcheck shell=bash
# What the set-up scripts share. Each installs what is missing, says so, and asks nothing.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck disable=SC2034
tools=$root/.tools

# need PACKAGE...: installs those of the Debian packages that are missing.
need() {
    if ! command -v dpkg-query >/dev/null; then
        echo "setup: this is not Debian; make sure that these are installed: $*" >&2
        return
    fi
    local package missing=() elevate=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "setup: installing ${missing[*]} with apt-get" >&2
    ((EUID == 0)) || elevate=(sudo --non-interactive)
    "${elevate[@]}" apt-get update -qq &&
        "${elevate[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null && return
    echo "setup: that failed; run: sudo apt-get install ${missing[*]}" >&2
    return 1
}

need_pip() {
    python3 -m pip --version >/dev/null 2>&1 || need python3-pip
}

# from_conda_forge FOLDER SPEC [PACKAGE...]: installs SPEC into .tools/FOLDER, with no conda.
# If packages are named, only those of its dependencies are installed.
from_conda_forge() {
    need_pip
    [[ -d $tools/conda/rattler ]] || python3 -m pip install --quiet --disable-pip-version-check \
        --root-user-action=ignore --target "$tools/conda" py-rattler
    PYTHONPATH=$tools/conda python3 "$root/.ci/setup/conda_forge.py" "$tools/conda/cache" "$tools/$1" "${@:2}"
}
