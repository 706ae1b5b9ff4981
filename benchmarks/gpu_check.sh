#!/usr/bin/env bash
# Run the tests and the benchmark on a GPU, in one call. A step that fails does not stop the next.
#
#   benchmarks/gpu_check.sh [options of `python -m benchmarks`]
#
# PYTHON         an interpreter with what `make test` installs; default: that of .venv, else python3
# OUT            the folder for logs, tables and JSON; default: a new temporary one
# TEST_SECONDS   when to interrupt the tests; default: never
# BENCH_SECONDS  when to interrupt the benchmark, which then prints the rows that it has; default: never
set -uo pipefail
cd "$(dirname "$0")/.." || exit

if [[ -z ${PYTHON:-} ]]; then
    PYTHON=python3
    [[ -x .venv/bin/python ]] && PYTHON=.venv/bin/python
fi
export PYTHONPATH="$PWD/src${PYTHONPATH:+:$PYTHONPATH}"

# Without a GPU the tests would pass in Triton's interpreter, and prove nothing.
unset TRITON_INTERPRET
"$PYTHON" -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "PyTorch finds no GPU.")' || exit

OUT=${OUT:-$(mktemp -d)}
mkdir -p "$OUT" || exit
failed=()

step() {
    local name=$1 seconds=$2
    shift 2
    timeout --foreground --signal=INT --kill-after=20 "$seconds" "$PYTHON" -m "$@" 2>"$OUT/$name.log" |
        tee "$OUT/$name.txt" || { failed+=("$name"); tail -n 20 "$OUT/$name.log" >&2; }
}

step tests "${TEST_SECONDS:-0}" pytest -q -n4
step benchmark "${BENCH_SECONDS:-0}" benchmarks \
    --device cuda --measure time --on coco drone --json "$OUT/benchmark.json" "$@"

echo "The results are in $OUT."
if ((${#failed[@]})); then
    echo "Failed or interrupted: ${failed[*]}." >&2
    exit 1
fi
