// Sparse × dense with one thread per piece and pack of WIDTH columns.

KERNEL(const Params params) {
    Place place = place_of(params);
    if (!place.exists) return;
    Target target = target_of(params, place.piece);
    u32 batch = target.row / u32(params.rows);
    auto term = [&](u32 entry) { return product(params, entry, batch, place.pack); };
    store(params, target, place.pack, sum_piece(params, place.piece, term));
}
