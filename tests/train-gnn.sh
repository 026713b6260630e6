#!/usr/bin/env bash
# Tests the `train_gnn` example, whose binary is the argument, on its generated graph. It needs all three backends.
set -euo pipefail
train=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The last two lines have the digests of the last weights and of the best ones.
ending() { "$train" --seed 3 "$@" | tail -n 2; }

for model in gcn gat; do
    # It learns: chance would give 0.25.
    ending --model $model --device cpu --epochs 100 | tee /dev/stderr | grep -E '^accuracy (0\.[7-9]|1\.0).. digest [0-9a-f]{64}$' >/dev/null

    # One epoch on each backend gives the weights of three on the CPU.
    file=$scratch/$model.safetensors
    ending --model $model --device cuda --epochs 1 --checkpoint "$file" >/dev/null
    ending --model $model --device wgpu --epochs 2 --checkpoint "$file" >/dev/null
    [ "$(ending --model $model --device cpu --epochs 3 --checkpoint "$file")" = "$(ending --model $model --device cpu --epochs 3)" ]
done

# A run is killed at some moment after its first checkpoint, and another backend finishes it.
"$train" --seed 3 --device wgpu --epochs 1000000 --checkpoint "$scratch/killed" >/dev/null &
until [ -e "$scratch/killed" ]; do
    kill -0 $!
    sleep 0.1
done
kill -KILL $!
wait $! 2>/dev/null || true
"$train" --seed 3 --device cpu --epochs 1000 --checkpoint "$scratch/killed" >"$scratch/resumed"
grep '^resuming after epoch' "$scratch/resumed"
[ "$(tail -n 2 "$scratch/resumed")" = "$(ending --device cpu --epochs 1000)" ]
