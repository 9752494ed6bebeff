
// Add up the groups' totals, in a fixed order and with no atomics: one group per total and member.
kernel __attribute__((reqd_work_group_size(FOLDERS, 1, 1)))
void fold(global const double *restrict partial, global double *restrict totals, const int groups) {
    const int thread = get_local_id(0), i = get_group_id(0);
    const long member = get_group_id(1);
    local double sums[FOLDERS];
    double sum = 0.0;
#pragma unroll 8
    for (int group = thread; group < groups; group += FOLDERS) sum += partial[(member * groups + group) * TOTALS + i];
    sums[thread] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (thread == 0) {
        for (int other = 1; other < FOLDERS; other++) sum += sums[other];
        totals[member * ALL_TOTALS + i] = sum;
    }
}
