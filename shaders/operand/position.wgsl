// A source that has no buffer: each element's value is its position.

fn load_${name}(at: Cursor) -> array<dword, WIDTH> {
    var values: array<dword, WIDTH>;
    for (var lane = 0u; lane < WIDTH; lane++) {
        values[lane] = add_i64(scalar_dword(FIRST_POSITION), vec2(position(at, ${place}, lane), 0u));
    }
    return values;
}
