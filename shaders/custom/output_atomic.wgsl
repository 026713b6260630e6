// Writes elements of 1 or 2 bytes, as `operand/store_atomic.wgsl` does.

fn public_$user_set($indices value: Value_$dtype) {
    const per_word = 4u / $sizeu;
    let wanted = $wanted;
    if is_allowed($tensor, wanted) {
        let change = bits_of_$name(wanted.position) ^ stored_$dtype(value);
        atomicXor(&$name[wanted.position / per_word], placed_word(change, wanted.position % per_word, $size).x);
    }
}
