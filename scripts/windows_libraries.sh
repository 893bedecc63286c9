#!/usr/bin/env bash
# windows_libraries.sh [PART]: fetches what the Windows build needs, and prints the folder that
# holds it. Every clone shares that folder, and nothing in it is compiled here.
#   libraries/  conda-forge's win-64 builds of the C libraries
#   sources/    Debian's sources of the two that conda-forge cannot supply to MinGW
#   python/     if named: conda-forge's win-64 Python, to build the wheel for and run it in
#   openvino/   if named: OpenVINO's Windows wheel, for the tests
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
folder=${XDG_CACHE_HOME:-$HOME/.cache}/nybble-dev/windows

from_conda_forge() {
  local conda
  for conda in micromamba mamba conda; do
    command -v $conda >/dev/null || continue
    CONDA_SUBDIR=win-64 $conda create -y -q -p "$PWD" --override-channels -c conda-forge "$@"
    return
  done
  echo "The Windows build takes $* from conda-forge, with micromamba, mamba or conda." >&2
  echo "None of those is on the path, and Debian 12 packages none. Install one and try again." >&2
  return 1
}

# With lists of its own, so that the system's apt needs no deb-src lines and this needs no root.
from_debian_sources() {
  local package apt=(apt-get -qq -o Dir::Etc::SourceList="$PWD/apt/sources.list"
    -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt"
    -o APT::Sandbox::User="$(id -un)")
  mkdir -p apt/lists/partial
  # shellcheck disable=SC2016
  apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' \
    'Created-By: Packages' 'Component: main' | sort -u >apt/sources.list
  "${apt[@]}" update || true  # other people's sources may offer binaries only
  for package in "$@"; do
    (cd apt && "${apt[@]}" source --download-only "$package")
    dpkg-source -q --no-copy --no-check -x apt/"$package"_*.dsc "$package"  # apt has checked it
  done
  rm -rf apt
}

from_pypi() {
  PIP_ROOT_USER_ACTION=ignore "$root/scripts/python.sh" test -m pip install -q --no-deps \
    --no-compile --only-binary :all: --platform win_amd64 --python-version 3.12 --target . "$@"
}

# provide PART COMMAND...: runs the command in the empty folder PART, unless it has run there.
provide() {
  local part=$folder/$1
  shift
  if [[ -d $part && -f $part.done && $(<"$part.done") == "$*" ]]; then return; fi
  echo "Preparing $part"
  rm -rf "$part" "$part.done"
  mkdir -p "$part"
  (cd "$part" && "$@")
  echo "$*" >"$part.done"
}

mkdir -p "$folder"
(
  flock 9
  "$root/scripts/packages.sh" build windows
  provide libraries from_conda_forge libcurl libjpeg-turbo libpng libwebp-base 'openssl=3' pcre2
  provide sources from_debian_sources fmtlib utf8proc
  case ${1:-} in
    python) provide python from_conda_forge python=3.12 ;;
    openvino) provide openvino from_pypi "$(grep '^openvino[<>=]' "$root/tests/requirements.txt")" ;;
  esac
) 9>"$folder.lock" >&2
echo "$folder"
