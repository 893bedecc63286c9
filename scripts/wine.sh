#!/usr/bin/env bash
# wine.sh PROGRAM ARGUMENT...: runs a Windows program in a Wine folder that every clone shares.
# Programs in a build folder find their libraries through WINEPATH; set it empty to test an archive.
set -euo pipefail

folder=${XDG_CACHE_HOME:-$HOME/.cache}/nybble-dev/windows
# Debian's `wine` is a wrapper that asks for 32-bit Wine on standard error at every start.
wine=/usr/lib/wine/wine64
if [[ ! -x $wine ]]; then wine=wine; fi

export WINEPREFIX=$folder/wine WINEDEBUG=${WINEDEBUG--all} WINEPATH=${WINEPATH-$folder/libraries/Library/bin}
# No .NET or browser to install, and no debugger to wait in after a crash.
export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe,winemenubuilder.exe='
export LC_ALL=C.UTF-8  # Wine decodes arguments and file names by the locale
unset DISPLAY

if [[ ! -f $WINEPREFIX.done ]]; then
  mkdir -p "$folder"
  (
    flock 9
    if [[ -f $WINEPREFIX.done ]]; then exit; fi
    $wine winecfg -v win10 9>&- </dev/null >"$WINEPREFIX.log" 2>&1 || { cat "$WINEPREFIX.log" >&2; exit 1; }
    touch "$WINEPREFIX.done"
  ) 9>"$WINEPREFIX.lock"
fi
exec $wine "$@"
