#!/usr/bin/env bash
# Tests the command on another platform against the native one: tests/platform.sh COMMAND aarch64|windows
set -euo pipefail
native=$(realpath "$1") platform=$2 root=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
there() { "$root/scripts/run-on" "$platform" "$@"; }
cd "$scratch"

# The cases have one set of digests. A deep run has all the default ones, the frozen ones among them.
quick=(--quick)
[ -z "${LOCKSTRIDE_DEEP:-}" ] || quick=()
there conform "${quick[@]}" --device cpu --json there.json
"$native" conform --device cpu --compare there.json | grep -E 'agree on ([0-9]+) of \1 suites'

# Every format is read, and results are written, in a folder whose name has a space and is not ASCII.
mkdir 'données 数据'
cp -r "$root/releases/0.1/files" 'données 数据'
for file in coo.npz csc.npz csr.npz pattern.mtx sparse.mtx.gz symmetric.mtx; do
    printf '{"name":"%s","steps":[{"let":"a","op":"load","path":"files/%s"},{"let":"b","op":"to_dense","x":"a"}],"show":["b"]}\n' "${file/./_}" $file
done >'données 数据/cases.jsonl'
for file in dense.mtx dense.npy transposed.npy; do
    printf '{"name":"%s","steps":[{"let":"b","op":"load","path":"files/%s"}],"show":["b"]}\n' "${file/./_}" $file
done >>'données 数据/cases.jsonl'
separator=/
[ "$platform" != windows ] || separator=\\
"$native" run 'données 数据/cases.jsonl' --backend cpu --save here >here.txt
# The second run replaces the files of the first.
for _ in 1 2; do
    there run "données 数据${separator}cases.jsonl" --backend cpu --save "données 数据${separator}there" >there.txt
done
without_folders() { sed -E 's|"file":"[^"]*[/\\]|"file":"|' "$1"; }
diff <(without_folders here.txt) <(without_folders there.txt)
diff -r here 'données 数据/there'
[ "$(find here -type f | wc -l)" -eq 9 ]

if there run absent.jsonl 2>error.txt; then exit 1; fi
grep absent.jsonl error.txt
echo "$platform: ok"
