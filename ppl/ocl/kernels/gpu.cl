// The GPU form. A group is TILE rows by SLICES slices of SPAN columns, and walks every `groups`-th tile.
// A thread keeps its SPAN values of x in registers between x @ beta and x' @ slope, for BATCH members at
// once. Slice s does the row maths of members s, s + SLICES, ... It sums its columns in PARTS parts, so that
// a geometry with half the slices rounds as the full one does.
#define THREADS (TILE * SLICES)
#define TURNS ((BATCH + SLICES - 1) / SLICES)
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

INLINE void load_columns(global const double *x, long tile, int slice, int lane, double *values) {
    EACH(c, SPAN) {
        const int column = slice * SPAN + c;
        values[c] = COLUMNS == SLICES * SPAN || column < COLUMNS ? x[(tile * COLUMNS + column) * TILE + lane] : 0.0;
    }
}

INLINE double sum_of_lanes(local const double *values) {
    double sum = 0.0;
    for (int lane = 0; lane < TILE; lane++) sum += values[lane];
    return sum;
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void glm(KERNEL_ARGUMENTS, global double *restrict row_slopes) {
    const int thread = get_local_id(0), lane = thread % TILE, slice = thread / TILE;
    const int first = get_group_id(0) * BATCH, group = get_group_id(1), groups = get_num_groups(1);
    const long tiles = tile_count(rows), length = tiles * TILE;
#define MEMBER(b) min(first + (b), members - 1)  // a short batch repeats its last member
#define EACH_TURN(turn) EACH(turn, TURNS) if (slice + turn * SLICES < BATCH)
#define LOAD(tile)                                                                                               \
    {                                                                                                            \
        if (slice < BATCH) EACH_CODE(c) next_codes[c] = codes[((tile) * CODES + c) * TILE + lane];               \
        load_columns(x, tile, slice, lane, next);                                                                \
        EACH_TURN(t) load_own(constants, varying, length, MEMBER(slice + t * SLICES), (tile) * TILE + lane, next_own[t]); \
    }
#define TOTAL(b, i) partial[((long)(first + (b)) * groups + group) * TOTALS + (i)]
    local double beta[BATCH][SLICES * SPAN * PREDICTORS], dots[BATCH][PREDICTORS][SLICES * PARTS][TILE];
    local double slopes[BATCH][PREDICTORS][TILE], by_class[BATCH][TABLE_OUTPUTS * CLASSES + 1][TILE];
    local double staged[SPAN][SLICES][TILE + 1];
    code next_codes[CODES + 1];
    double next[SPAN], next_own[TURNS][OWN];
    double beta_sums[BATCH][PREDICTORS][SPAN], sums[TURNS][SUMS], shared[TURNS][SHARED + 1];

    EACH(b, BATCH) {
        for (int i = thread; i < SLICES * SPAN * PREDICTORS; i += THREADS)
            beta[b][i] = i < BETAS ? parameters[(long)MEMBER(b) * PARAMETERS + i] : 0.0;
        for (int i = slice; i < TABLE_OUTPUTS * CLASSES; i += SLICES) by_class[b][i][lane] = 0.0;
        EACH(k, PREDICTORS) EACH(c, SPAN) beta_sums[b][k][c] = 0.0;
    }
    EACH(turn, TURNS) {
        load_shared(parameters + (long)MEMBER(slice + turn * SLICES) * PARAMETERS, shared[turn]);
        EACH(i, SUMS) sums[turn][i] = 0.0;
    }
    LOAD((long)group);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (long tile = group; tile < tiles; tile += groups) {
        const long position = tile * TILE + lane;
        double values[SPAN], own[TURNS][OWN], coded[TURNS][PREDICTORS];
        EACH(c, SPAN) values[c] = next[c];
        EACH_TURN(turn) {
            EACH(i, CONSTANTS + VARYING) own[turn][i] = next_own[turn][i];
            look_up_tables(parameters + (long)MEMBER(slice + turn * SLICES) * PARAMETERS, own[turn]);
            EACH(k, PREDICTORS) {
                global const double *effects = parameters + MEMBER(slice + turn * SLICES) * PARAMETERS + FIRST_EFFECT + k;
                coded[turn][k] = 0.0;
                EACH_CODE(c) coded[turn][k] += effects[(long)next_codes[c] * PREDICTORS];
            }
        }
        if (tile + groups < tiles) LOAD(tile + groups);  // in flight during the maths

        EACH(b, BATCH) EACH(k, PREDICTORS) EACH(part, PARTS) {
            double sum = 0.0;
            EACH(i, SPAN / PARTS) {
                const int c = part * (SPAN / PARTS) + i;
                sum = fma(values[c], beta[b][(slice * SPAN + c) * PREDICTORS + k], sum);
            }
            dots[b][k][slice * PARTS + part][lane] = sum;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        EACH(turn, TURNS) {
            const int b = slice + turn * SLICES;
            if (b < BATCH) {
                double dot[PREDICTORS], slope[PREDICTORS], out[OUTPUTS];
                EACH(k, PREDICTORS) {
                    dot[k] = dots[b][k][0][lane];
                    EACH(s, SLICES * PARTS - 1) dot[k] += dots[b][k][s + 1][lane];
                    global const double *effects = parameters + MEMBER(b) * PARAMETERS + FIRST_EFFECT + k;
                    if (LEVELS) dot[k] += coded[turn][k] + sparse_sum(SPARSE, effects, position);
                }
                row(dot, shared[turn], own[turn], slope, out);
                clear_padding(position >= rows, slope, out);
                EACH(k, PREDICTORS) slopes[b][k][lane] = slope[k];
                EACH(i, SUMS) sums[turn][i] += out[i];
                EACH(i, TABLE_OUTPUTS) by_class[b][i * CLASSES + class_of(own[turn][OUTCOME])][lane] += out[SUMS + i];
                if (first + b < members) store_per_row(per_row, length, first + b, position, out);
                if (EFFECTS_WANTED && first + b < members)
                    EACH(k, PREDICTORS) row_slopes[((long)(first + b) * PREDICTORS + k) * length + position] = slope[k];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        if (BETA_WANTED) EACH(b, BATCH) EACH(k, PREDICTORS) {
            const double slope = slopes[b][k][lane];
            EACH(c, SPAN) beta_sums[b][k][c] = fma(values[c], slope, beta_sums[b][k][c]);
        }
    }

    // Add up the lanes, in a fixed order. fold.cl then adds up the groups.
    EACH(b, BATCH) for (int i = thread; i < TABLE_OUTPUTS * CLASSES; i += THREADS)
        if (first + b < members) TOTAL(b, SUMS + i) = sum_of_lanes(by_class[b][i]);
    EACH(turn, TURNS) EACH(i, SUMS) {
        const int b = slice + turn * SLICES;
        staged[0][slice][lane] = sums[turn][i];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane == 0 && b < BATCH && first + b < members) TOTAL(b, i) = sum_of_lanes(staged[0][slice]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#if BETA_WANTED
    EACH(b, BATCH) EACH(k, PREDICTORS) {
        EACH(c, SPAN) staged[c][slice][lane] = beta_sums[b][k][c];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (thread < COLUMNS && first + b < members)
            TOTAL(b, FIRST_BETA_TOTAL + thread * PREDICTORS + k) = sum_of_lanes(staged[thread % SPAN][thread / SPAN]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#endif
}
