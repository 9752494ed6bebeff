// On a GPU, the gradient in the effects, in a stored order and with no atomics. TILE threads add up a segment of
// `positions`. It runs twice: the rows' slopes into pieces, and then each level's pieces into the totals.
kernel __attribute__((reqd_work_group_size(TILE * SEGMENTS_PER_GROUP, 1, 1)))
void scatter(global const double *restrict terms, global const long *restrict bounds,
             global const uint *restrict positions, global const double *restrict multipliers,
             global double *restrict sums, const long length, const long segments, const long multiplied,
             const long into_totals) {
    const int thread = get_local_id(0), lane = thread % TILE;
    const long segment = get_global_id(0) / TILE, vector = get_group_id(1);  // a member's predictor
    global const double *own = terms + vector * length;
    local double lanes[TILE * SEGMENTS_PER_GROUP];
    double sum = 0.0;
    if (segment < segments) {
        const long start = bounds[segment] + lane, end = bounds[segment + 1];
        if (start < multiplied)
            for (long i = start; i < end; i += TILE) sum = fma(multipliers[i], own[positions[i]], sum);
        else
#pragma unroll 4
            for (long i = start; i < end; i += TILE) sum += own[positions[i]];
    }
    lanes[thread] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane == 0 && segment < segments) {
        for (int other = 1; other < TILE; other++) sum += lanes[thread + other];
        const long total = vector / PREDICTORS * ALL_TOTALS + TOTALS + segment * PREDICTORS + vector % PREDICTORS;
        sums[into_totals ? total : vector * segments + segment] = sum;
    }
}
