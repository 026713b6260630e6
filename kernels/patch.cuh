// The PATCH × PATCH sums of one thread of a dense product. Every loop over them is unrolled, so that they stay in
// registers.

struct Patch {
    Number sums[PATCH][PATCH] = {};

    template <typename Step> FUNCTION void each(Step step) {
#pragma unroll
        for (u32 at = 0; at < PATCH * PATCH; at++) step(sums[at / PATCH][at % PATCH], at / PATCH, at % PATCH);
    }

    FUNCTION void add_block(const Patch& block) {
        each([&](Number& sum, u32 down, u32 across) { sum = plus(sum, block.sums[down][across]); });
    }

    template <typename Left, typename Right> FUNCTION void add_products(Left left, Right right) {
        Number a[PATCH], b[PATCH];
#pragma unroll
        for (u32 at = 0; at < PATCH; at++) a[at] = left(at), b[at] = right(at);
        each([&](Number& sum, u32 down, u32 across) { sum = add_term(sum, a[down], b[across]); });
    }
};
