// The sum of `value` over the threads before this one, by subgroup operations and the cells from SCRATCH on.
//
// WGSL does not say which threads form a subgroup, so each subgroup draws a ticket for a run of the values.

fn sum_before(value: u32, thread: u32) -> u32 {
    const TICKETS = SCRATCH + 2u * GROUP;
    put(SCRATCH + thread, value);
    put(TICKETS, 0u);
    workgroupBarrier();
    let size = subgroupAdd(1u);
    let lane = subgroupExclusiveAdd(1u);
    // A ticket has the number of earlier runs in its upper half, and that of their values in the lower.
    let drawn = atomicAdd(&cells[TICKETS], select(0u, 0x10000u + size, lane == 0u));
    let ticket = subgroupAdd(select(0u, drawn, lane == 0u));
    let at = SCRATCH + (ticket & 0xffffu) + lane;
    let own = cell(at);
    var sum = subgroupExclusiveAdd(own);
    if lane + 1u == size {
        put(SCRATCH + GROUP + (ticket >> 16u), sum + own);
    }
    workgroupBarrier();
    for (var run = 0u; run < (ticket >> 16u); run++) {
        sum += cell(SCRATCH + GROUP + run);
    }
    put(at, sum);
    workgroupBarrier();
    return cell(SCRATCH + thread);
}
