// Sums the partial sums of long rows, with one thread per piece and column.

KERNEL(const Params params) {
    Place place = place_of(params);
    if (!place.exists) return;
    auto term = [&](u32 slot) { return params.terms[params.start + slot * params.packs + place.pack]; };
    store(params, target_of(params, place.piece), place.pack, sum_piece(params, place.piece, term));
}
