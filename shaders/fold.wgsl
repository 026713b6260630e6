// The indexing that reductions, scans and histograms share. A work item is one chunk of the terms of RESULTS
// neighbouring outputs.

struct Chunk {
    // The cursor at the output. The operand that has one element per chunk points at this chunk's element.
    at: Cursor,
    first: u32,
    end: u32,
}

fn chunk_of(item: u32) -> Chunk {
    let fast = select(launch.params.chunks, launch.params.outputs / RESULTS, has(ACROSS));
    let pair = vec2(item / fast, item % fast);
    let output = select(pair.x, pair.y, has(ACROSS));
    let number = select(pair.y, pair.x, has(ACROSS));
    let first = number * launch.params.chunk;
    let at = advance(locate(start(), OUTER, 0u, output * RESULTS), per_chunk(), number);
    return Chunk(at, first, min(first + launch.params.chunk, launch.params.terms));
}
