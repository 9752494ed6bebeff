// The GPU form for more columns or classes than registers can hold. A group reads its tile again from
// cache for x' @ slope, and keeps its running sums in global memory, each owned by one thread.
// The slices share out the columns of a lone predictor, in PARTS parts, or else the predictors.
#define THREADS (TILE * SLICES)

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void glm(KERNEL_ARGUMENTS, global double *restrict row_slopes) {
    const int thread = get_local_id(0), lane = thread % TILE, slice = thread / TILE;
    const int member = get_group_id(0), group = get_group_id(1), groups = get_num_groups(1);
    const long tiles = tile_count(rows), length = tiles * TILE;
    global const double *beta = parameters + (long)member * PARAMETERS;
    global double *totals = partial + ((long)member * groups + group) * TOTALS;
    local double exchange[PREDICTORS * PARTS][TILE + 1];  // x @ beta on the way in, slopes on the way out
    local double outputs[1 + TABLE_OUTPUTS + (PREDICTORS == 1 ? SUMS : 0)][TILE];
    local int classes[TILE];
    double shared[SHARED + 1];
    load_shared(beta, shared);
    for (int i = thread; i < TOTALS; i += THREADS) totals[i] = 0.0;

    for (long tile = group; tile < tiles; tile += groups) {
        global const double *block = x + tile * COLUMNS * TILE;
        for (int job = slice; job < PREDICTORS * PARTS; job += SLICES) {
            double sum = 0.0;
            for (int j = job % PARTS; j < COLUMNS; j += PARTS)
                sum = fma(block[j * TILE + lane], beta[j * PREDICTORS + job / PARTS], sum);
            exchange[job][lane] = sum;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        if (slice == 0) {
            const long position = tile * TILE + lane;
            double dot[PREDICTORS], slope[PREDICTORS], own[OWN], out[OUTPUTS];
            EACH_PREDICTOR(k) dot[k] = exchange[k][lane];
            for (int part = 1; part < PARTS; part++) dot[0] += exchange[part][lane];
            if (LEVELS) EACH_PREDICTOR(k) dot[k] += EFFECTS_AT(beta, tile, lane, k);
            load_own(constants, varying, length, member, position, own);
            look_up_tables(beta, own);
            row(dot, shared, own, slope, out);
            clear_padding(position >= rows, slope, out);
            EACH_PREDICTOR(k) exchange[k][lane] = slope[k];
            for (int i = 0; i < (PREDICTORS == 1 ? SUMS + TABLE_OUTPUTS : 1); i++) outputs[i][lane] = out[i];
            classes[lane] = class_of(own[OUTCOME]);
            store_per_row(per_row, length, member, position, out);
            if (EFFECTS_WANTED) EACH_PREDICTOR(k) row_slopes[((long)member * PREDICTORS + k) * length + position] = slope[k];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int i = thread; i < TOTALS; i += THREADS) {
            double sum = 0.0;
            if (i >= FIRST_BETA_TOTAL) {
                const int j = (i - FIRST_BETA_TOTAL) / PREDICTORS, k = (i - FIRST_BETA_TOTAL) % PREDICTORS;
                for (int r = 0; r < TILE; r++) sum = fma(block[j * TILE + r], exchange[k][r], sum);
            } else if (i >= SUMS) {
                const int table = (i - SUMS) / CLASSES, which = (i - SUMS) % CLASSES;
                for (int r = 0; r < TILE; r++) sum += classes[r] == which ? outputs[SUMS + table][r] : 0.0;
            } else if (PREDICTORS > 1 && i > 0) {  // the derivatives in alpha, which are the slopes
                for (int r = 0; r < TILE; r++) sum += exchange[i - 1][r];
            } else {
                for (int r = 0; r < TILE; r++) sum += outputs[i][r];
            }
            totals[i] += sum;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
