#!/usr/bin/env bash
# packages.sh GROUP...: installs the system packages that the groups need and this machine lacks.
# Without apt, or with NYBBLE_NO_INSTALL set, it only names them.
set -euo pipefail

# Debian's names. Of `a|b`, either serves and the first is installed.
packages_of() {
  case $1 in
    build) echo ca-certificates ccache cmake g++ ninja-build pkg-config'|'pkgconf libcli11-dev \
      libboost1.81-dev'|'libboost-dev \
      libcurl4-openssl-dev'|'libcurl4-gnutls-dev libedit-dev libfmt-dev libhwloc-dev \
      libjpeg-dev libpcre2-dev libpng-dev libssl-dev libstb-dev libutf8proc-dev libwebp-dev \
      nlohmann-json3-dev ;;
    test)
      echo chromium'|'chromium-browser chromium-driver'|'chromium-chromedriver
      echo espeak-ng libgmock-dev libgtest-dev librapidcheck-dev libsimde-dev qemu-user
      echo fish zsh
      if [[ $(uname -m) == x86_64 ]]; then echo g++-aarch64-linux-gnu; fi ;;
    fuzz) echo clang-19 libclang-rt-19-dev ;;
    lint) echo clang-format-19 clang-tidy-19 git ;;
    python) echo python3 python3-dev python3-venv ;;
    windows) echo dpkg-dev g++-mingw-w64-x86-64-posix lld wine wine64 ;;
    *)
      echo "packages.sh: no group '$1'; there are build, test, fuzz, lint, python and windows" >&2
      return 2 ;;
  esac
}

is_installed() {
  # shellcheck disable=SC2086
  [[ $(dpkg-query -W -f ' ${db:Status-Status} ' ${1//|/ } 2>/dev/null) == *' installed '* ]]
}

missing=()
for group in "$@"; do
  packages=$(packages_of "$group")
  for package in $packages; do
    is_installed "$package" || missing+=("${package%%|*}")
  done
done
if [[ ${#missing[@]} == 0 ]]; then exit 0; fi

if [[ -n ${NYBBLE_NO_INSTALL:-} ]] || ! command -v apt-get >/dev/null; then
  echo "Nybble needs these packages, by Debian's names; install any that you lack:" >&2
  echo "  ${missing[*]}" >&2
  exit 0
fi

as_root=(env DEBIAN_FRONTEND=noninteractive)
if [[ $(id -u) != 0 ]]; then as_root=(sudo "${as_root[@]}"); fi
apt=("${as_root[@]}" apt-get -q -o DPkg::Lock::Timeout=300)
echo "Installing ${missing[*]}" >&2
# One broken source fails the update, though the others may have all that is needed.
"${apt[@]}" update >&2 || true
if ! "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2; then
  echo "Could not install: ${missing[*]}" >&2
  echo "Install them as root, or set NYBBLE_NO_INSTALL=1 if you have them from elsewhere." >&2
  exit 1
fi
