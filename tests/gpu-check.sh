#!/usr/bin/env bash
# Tests scripts/gpu-check. Run it with a software wgpu driver and the CUDA simulator.
set -euo pipefail
binary=$(realpath "$1")
check=$(realpath "$(dirname "$0")/../scripts/gpu-check")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# expect STATUS FOLDER BINARY PATTERN...
expect() {
    local status=0 pattern
    "$check" "$3" "$2" --suite sparse --filter bmm/f64/3x >"$2.log" || status=$?
    [ $status -eq "$1" ] || { cat "$2.log"; echo "$2: exit status $status, not $1"; exit 1; }
    for pattern in "${@:4}"; do
        grep -qE "$pattern" "$2/summary.txt" || { cat "$2.log"; echo "$2: no line matches $pattern"; exit 1; }
    done
}

mock() {
    printf '#!/usr/bin/env bash\nset -o pipefail\n%s\n' "$2" >"$1"
    chmod +x "$1"
}

expect 0 honest "$binary" '^ok \(simulated\) [1-9].* cuda:0' '^ok \(software\) [1-9].* wgpu:0' '^SKIPPED timings'
cat honest/summary.txt
[ -s honest/cuda-0.html ] && [ -s honest/wgpu-0.json ]

export WGPU_BACKEND=noop
LOCKSTRIDE_NVRTC=absent expect 1 closed "$binary" '^FAILED to open cuda:0'
CUDA_SIM_DRIVER=11080 expect 2 nothing "$binary" '^SKIPPED cuda .*Update it' '^NOTHING CHECKED'

# Plays a real GPU that fails the matrix and the benchmarks' checks, and a sanitizer with one complaint.
mock wrong "'$binary' \"\$@\" | sed s/cuda-sim/mock/ && [[ \$* != *'--device cuda'* ]]"
mock compute-sanitizer "[ \"\$2\" != racecheck ]"
mock python3 false
PATH=$scratch:$PATH expect 1 caught ./wrong '^FAILED \(GPU\)' '^ok compute-sanitizer memcheck' '^FAILED compute-sanitizer racecheck' \
    '^FAILED timings of cuda:0' '^SKIPPED peers'

# Plays a real GPU with the CPU.
mock tuned "[ \$1 != devices ] || exec echo 'wgpu:0 mock [gpu]'; a=\$*; exec '$binary' \${a/wgpu:0/cpu --small}"
"$check" --tiles ./tuned tiles >tiles.log
[ "$(grep -cE '^wgpu:0 with [a-z]+=[0-9]+: .*[0-9]×' tiles/summary.txt)" -eq 10 ]

mkdir timed
echo '{"copy_bytes_per_second": 10, "workloads": [{"name": "add/packed", "bytes": 18, "timing": {"call": {"median": 2}}}]}' |
    tee timed/bench-cuda-0.json | sed s/2/4/ >timed/bench-wgpu-0.json
echo '| group-sums/4125 | 2 | 50% | PyTorch CSR 3, torch.bmm 30 | 1.50 |' >timed/peers.md
python3 -B "${check%/*}/../benches/peers/targets.py" timed >targets.md
[ "$(grep -cE 'cuda-0, .* 0.90 . 0.85 . met|wgpu-0, .* 0.50 . 0.8 . MISSED|bmm . 15.00 . 10 . met' targets.md)" -eq 3 ]

echo "6 passed, 0 failed"
