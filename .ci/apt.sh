# shellcheck shell=bash
# Installs those of the named Debian packages that are missing.
apt_install() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    local sudo
    sudo=$([[ $EUID == 0 ]] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}
