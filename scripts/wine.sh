#!/usr/bin/env bash
# wine.sh PROGRAM ARGUMENT...: runs a Windows program in a Wine folder that every clone shares.
# Programs in a build folder find their libraries through WINEPATH; set it empty to test an archive.
set -euo pipefail

folder=${XDG_CACHE_HOME:-$HOME/.cache}/nybble-dev/windows
# Debian's `wine` is a wrapper that asks for 32-bit Wine on standard error at every start.
wine=/usr/lib/wine/wine64 server=/usr/lib/wine/wineserver64
if [[ ! -x $wine ]]; then wine=wine server=wineserver; fi

export WINEPREFIX=$folder/wine WINEDEBUG=${WINEDEBUG--all} WINEPATH=${WINEPATH-$folder/libraries/Library/bin}
# No .NET or browser to install, and no debugger to wait in after a crash.
export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe,winemenubuilder.exe='
export LC_ALL=C.UTF-8  # Wine decodes arguments and file names by the locale
unset DISPLAY

# Wine's services would inherit the program's output and hold it open, so they start first. They end
# ten seconds after the last program.
mkdir -p "$WINEPREFIX"
(
  flock 9
  if $server -p10 9>&-; then $wine winecfg -v win10 9>&-; fi
) 9>"$WINEPREFIX.lock" </dev/null >>"$WINEPREFIX.log" 2>&1 ||
  { echo "Wine did not start; see $WINEPREFIX.log" >&2; exit 1; }
exec $wine "$@"
