# shellcheck shell=bash
# Sets cargo up for another target. Source `install.sh` first.

# The compiler's sysroot, with the source of its standard library.
toolchain_with_source() {
    conda_into "$1" --no-deps "rust-src=$2"
    cp -aln "$(rustc --print sysroot)/." "$1" 2>/dev/null || cp -an "$(rustc --print sysroot)/." "$1"
}

# cargo_for TARGET SUBCOMMAND ARGUMENT...: runs cargo with rustup's standard library for the target. Where rustup has none, cargo
# builds it from conda-forge's copy of the source.
cargo_for() {
    local target=$1 subcommand=$2 parts=std
    shift 2
    if [ -d "$(rustc --print target-libdir --target "$target")" ] || rustup target add "$target" >/dev/null 2>&1; then
        cargo "$subcommand" --locked --target "$target" "$@"
        return
    fi
    install_once rust-src toolchain_with_source "$(rustc --version | cut -d ' ' -f 2)"
    [[ $target != wasm32-* ]] || parts=std,panic_abort
    # shellcheck disable=SC2154 # install.sh sets it.
    PATH=$tools/rust-src/bin:$PATH RUSTC_BOOTSTRAP=1 cargo "$subcommand" --locked --target "$target" -Zbuild-std=$parts "$@"
}
