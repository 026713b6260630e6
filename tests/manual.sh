#!/usr/bin/env bash
# Runs the manual's shell and JSON snippets. The argument is the folder in which cargo built the command and the examples.
# The tutorials' commands run whole. Other pages have some that install or time things, so there the command only parses its flags.
set -euo pipefail
built=$(realpath "$1")
root=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export PATH=$built:$built/examples:$PATH

# blocks LANGUAGE PAGE...: the code of that language, where `cargo run` has become the program that it builds.
blocks() {
    awk -v start="\`\`\`$1" '$0 == "```" { is_code = 0 } is_code; $0 == start { is_code = 1 }' "${@:2}" |
        sed -E 's/cargo run --release --example (\w+)( --( |$))?/\1 /; s/cargo run (--release )?-- /lockstride /'
}

for page in "$root"/docs/tutorials/*.md; do
    blocks sh "$page" | sed '/^pip install /d; /^cargo install /d' >commands
    bash -e commands >output 2>&1 || { cat output && echo "the commands of $page failed" && exit 1; }
    # The runs of one tutorial that train a network must all end with the same weights.
    [ "$(grep -oE 'digest [0-9a-f]{16}' output | sort -u | wc -l)" -le 1 ] || { cat output && exit 1; }
done

blocks sh "$root"/*.md "$root"/docs/*.md | sed -nE 's/ +#.*//; s/.*\blockstride (bench|conform|devices|run)\b/\1/p' >lines
[ "$(wc -l <lines)" -ge 10 ]
while read -ra words; do lockstride "${words[@]}" --help >/dev/null; done <lines

# The first block of the page of cases is a case, and the second starts with what it prints.
blocks json "$root/docs/cases.md" >cases
head -n -2 cases >case.json
lockstride run case.json | diff - <(tail -n 2 cases | head -n 1)
blocks json "$root/docs/conformance.md" >failure.json
lockstride conform failure.json --device cpu >/dev/null
echo "manual.sh: ok"
