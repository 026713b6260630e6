// The indexing that reductions, scans and histograms share. A work item is one chunk of the terms of RESULTS
// neighbouring outputs.

struct Chunk {
    // The cursor at the output. The operand that has one element per chunk points at this chunk's element.
    Cursor at;
    u32 first, end;
};

FUNCTION Chunk chunk_of(const Params& params, u32 item) {
    bool across = params.flags & ACROSS;
    u32 fast = across ? u32(params.outputs) / RESULTS : u32(params.chunks);
    u32 output = across ? item % fast : item / fast, number = across ? item / fast : item % fast;
    u32 first = number * u32(params.chunk);
    Cursor at = advance(locate<OUTER>(params, params.start, output * RESULTS), params.step, number);
    return {at, first, min(first + u32(params.chunk), u32(params.terms))};
}
