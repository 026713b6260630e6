// A source that `transpose` reads through a tile of shared memory. One column of padding avoids bank conflicts.

template <typename Source> struct TransposedTile {
    using Bits = typename Source::Bits;

    static FUNCTION Bits& cell(const Cursor& at) {
        __shared__ Bits tile[TILE * (TILE + 1)];
        return tile[u32(at.places[EXTRA])];
    }

    static FUNCTION void stage(const Params& params, const Cursor& at) { cell(at) = Source::load(params, at)[0]; }
    static FUNCTION Lanes<Bits> load(const Params&, const Cursor& at) { return {{cell(at)}}; }
};
