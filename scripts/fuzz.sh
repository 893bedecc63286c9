#!/usr/bin/env bash
# fuzz.sh NAME [SECONDS [libFuzzer's options...]]: builds one fuzzer of tests/fuzz and runs it.
# New inputs collect in build/fuzz/corpus/NAME, and those that fail in build/fuzz/findings.
set -euo pipefail
cd "$(dirname "$0")/.."

name=${1:-}
if [[ ! -f tests/fuzz/${name}_fuzzer.cpp ]]; then
  echo "fuzz.sh: name one of these:" $(ls tests/fuzz/corpus) >&2
  exit 2
fi
scripts/packages.sh build test fuzz
[[ -f build/fuzz/build.ninja ]] || cmake --preset fuzz
cmake --build build/fuzz --target "${name}_fuzzer"
mkdir -p "build/fuzz/corpus/$name" build/fuzz/findings
export ASAN_OPTIONS=allow_addr2line=1 UBSAN_OPTIONS=print_stacktrace=1:allow_addr2line=1
exec "build/fuzz/bin/${name}_fuzzer" \
  -max_total_time="${2:-600}" -timeout=20 -malloc_limit_mb=1024 -print_final_stats=1 \
  -entropic_scale_per_exec_time=1 \
  -artifact_prefix="build/fuzz/findings/$name-" "${@:3}" \
  "build/fuzz/corpus/$name" "tests/fuzz/corpus/$name"
