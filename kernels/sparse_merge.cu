// Sums the partial sums of long rows, with one thread per piece and column.

struct Params {
    Columns *out, *partials;
    const u32* starts;
    const Target* targets;
    i64 first_group;
    i64 pieces, per_group, tiles, packs;
};

KERNEL(const Params params) {
    Place place = place_of(params);
    if (!place.exists) return;
    auto term = [&](u32 slot) { return params.partials[slot * params.packs + place.pack]; };
    store(params, params.targets[place.piece], place.pack, sum_piece(params.starts, place.piece, term));
}
