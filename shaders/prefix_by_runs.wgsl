// The sum of `value` over the threads before this one, through the cells from SCRATCH on, in runs of 16 threads.

fn sum_before(value: u32, thread: u32) -> u32 {
    var sum = 0u;
    put(SCRATCH + thread, value);
    workgroupBarrier();
    for (var at = thread / 16u * 16u; at < thread; at++) {
        sum += cell(SCRATCH + at);
    }
    if thread % 16u == 15u {
        put(SCRATCH + GROUP + thread / 16u, sum + value);
    }
    workgroupBarrier();
    for (var run = 0u; run < thread / 16u; run++) {
        sum += cell(SCRATCH + GROUP + run);
    }
    workgroupBarrier();
    return sum;
}
