#!/usr/bin/env bash
# Tests the examples under MPI. The argument is their folder, and they were built with `--features mpi`. It needs all three backends.
set -euo pipefail
examples=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

mpi() { timeout 300 mpiexec -launcher fork -hosts 127.0.0.1 "$@"; }
digests() { grep -oE 'digest [0-9a-f]{16,}' | sort -u; }
same() { [[ -n $1 && $1 = "$2" ]] || { printf 'one process gave\n%s\nand several\n%s\n' "$1" "$2" >&2 && exit 1; }; }

# Takes an example and its arguments but the last one, which is the backend.
on_any_processes() {
    local count one
    one=$("$@" cpu | digests)
    for count in 2 3 5; do same "$one" "$(mpi -n $count "$@" cpu | digests)"; done
}
on_mixed_backends() { same "$("$@" cpu | digests)" "$(mpi -n 1 "$@" wgpu : -n 1 "$@" cpu : -n 1 "$@" cuda | digests)"; }

# Node i links to a few others, unless it is a multiple of 7.
graph() { awk -v n="$1" 'BEGIN { print "%%MatrixMarket matrix coordinate pattern general"; print n, n, 3 * (n - int(n / 7))
    for (i = 1; i <= n; i++) if (i % 7) for (k = 1; k <= 3; k++) print i, (i * i * k + k) % (k == 3 ? n : int(n / k / 3) + 1) + 1 }'; }
graph 9000 >large.mtx
graph 3 >small.mtx
printf 'pet,age\ncat,3\ndog,5\ncat,1.5\n' >pets.csv

on_any_processes "$examples/group_sums" 20000
on_any_processes "$examples/group_sums" pets.csv
on_any_processes "$examples/pagerank" large.mtx
on_any_processes "$examples/pagerank" small.mtx
on_mixed_backends "$examples/group_sums" 30
on_mixed_backends "$examples/pagerank" small.mtx
train=("$examples/train_gnn" --seed 3)
for model in gcn gat; do on_any_processes "${train[@]}" --model $model --epochs 5 --device; done
on_mixed_backends "${train[@]}" --epochs 1 --device

# Three processes write a checkpoint, and one of them is killed. Two, or one, finish the run.
train+=(--device cpu)
endless=("${train[@]}" --checkpoint killed --epochs 1000000)
# shellcheck disable=SC2016 # The inner shell expands it.
mpi -n 2 "${endless[@]}" : -n 1 sh -c 'echo $$ >victim && exec "$@"' sh "${endless[@]}" >log 2>&1 &
until [ -e killed ]; do
    kill -0 $!
    sleep 0.1
done
kill -KILL "$(cat victim)"
status=0 && wait $! || status=$?
[[ $status -ne 0 && $status -ne 124 ]]
cp killed copy
epochs=$(($(grep -oE '^epoch +[0-9]+' log | tail -n 1 | tr -dc 0-9 || true) + 30))
one=$("${train[@]}" --epochs $epochs | digests)
same "$one" "$(mpi -n 2 "${train[@]}" --checkpoint killed --epochs $epochs | tee log | digests)"
grep '^resuming after epoch' log
same "$one" "$("${train[@]}" --checkpoint copy --epochs $epochs | digests)"

# A file or a device that one process lacks is an error in all.
fails_in_all() {
    if mpi -errfile-pattern error-%r -n 2 "$examples/pagerank" small.mtx cpu : -n 1 "$examples/pagerank" "$1" "$2"; then exit 1; fi
    for rank in 0 1; do grep "rank 2 failed: .*absent" error-$rank; done
    rm error-*
}
fails_in_all absent.mtx cpu
fails_in_all small.mtx absent

# Two processes, each in a network namespace of its own, with a virtual cable between them. `mpiexec` takes the far one for a host,
# which it reaches through a script in place of ssh.
apart=(unshare --user --map-root-user --net --mount)
if ! "${apart[@]}" sh -c 'mount -t sysfs none /sys && ip link add near type veth peer name far'; then
    echo "SKIPPED the network namespaces, which this kernel does not allow"
    exit 0
fi
cat >two-hosts <<'SCRIPT'
set -eu
unshare --net --mount sleep 300 &
far=$!
trap 'kill $far' EXIT
while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.05; done
ip link add near type veth peer name far netns $far
connect='mount -t sysfs none /sys && ip link set lo up && ip address add 192.0.2.$1/24 dev $0 && ip link set $0 up'
sh -c "$connect" near 1
nsenter --target $far --net --mount sh -c "$connect" far 2
# The kernel takes up to a second to report that the cable is in.
until ip link show near | grep -q 'state UP' && nsenter --target $far --net ip link show far | grep -q 'state UP'; do sleep 0.1; done
printf '#!/bin/sh\nshift\nexec nsenter --target %s --net --mount --wd sh -c "$*"\n' $far >remote
chmod +x remote
UCX_TLS=tcp,self timeout 120 mpiexec -launcher rsh -launcher-exec "$PWD/remote" -localhost 192.0.2.1 -hosts 192.0.2.1,192.0.2.2 -n 2 "$@"
awk '$1 == "near:" { print $10 }' /proc/net/dev >crossed
SCRIPT
found=$(timeout 200 "${apart[@]}" sh two-hosts "$examples/group_sums" 20000 cpu | digests)
same "$("$examples/group_sums" 20000 cpu | digests)" "$found"
# Half of the codes of half of the rows, in 8 bytes each, went through the cable.
[ "$(cat crossed)" -gt $((25 * 10000 * 8)) ]
echo "MPI: ok"
