// The CPU form. Each work-item walks a run of tiles, and uses each tile twice while it is in cache:
// for x @ beta, then for x' @ slope. The host adds up the work-items' totals, in order.
#define EACH_VECTOR(v) _Pragma("unroll") for (int v = 0; v < TILE_LENGTH; v++)
#define TOTALS_OF(member) (totals + (item * members + (member)) * ALL_TOTALS)
typedef union { real vectors[TILE_LENGTH]; double lanes[TILE]; } tile_of_rows;
typedef union { real vector; double lanes[LANES]; } vector_of_rows;

// Memory would idle during the row maths, so most of a later tile is fetched then: FETCHED lines of 64 bytes
// before each of the four vectors, and one per column afterwards. The hardware's prefetcher does the rest.
// A narrow tile is done before a line could arrive, so all of it is fetched, and further ahead.
#define IS_NARROW (COLUMNS <= 8)
#define TILES_AHEAD (IS_NARROW ? 4 : 1)
#define FETCHED (IS_NARROW ? COLUMNS : COLUMNS < 64 ? COLUMNS / 2 : 32)
#ifdef __clang__
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address))
#else
#define PREFETCH(address) prefetch(address, 1)
#endif

INLINE void add_by_class(global real *sums, real y, real value) {
#if CLASSES <= FEW_CLASSES
    for (int k = 0; k < CLASSES; k++) sums[k] += y == (double)k ? value : (real)0.0;
#else
    const vector_of_rows classes = {y}, values = {value};
    for (int lane = 0; lane < LANES; lane++)
        ((global double *)(sums + class_of(classes.lanes[lane])))[lane] += values.lanes[lane];
#endif
}

kernel void glm(KERNEL_ARGUMENTS, global double *restrict totals) {
    const long item = get_global_id(0), items = get_global_size(0);
    const long tiles = tile_count(rows), length = tiles * TILE_LENGTH;
    // A work-item's scratch holds, for each member, its running sums and then its shared values.
    global real *scratch = partial + item * members * (TOTALS + SHARED);
    for (int member = 0; member < members; member++) {
        global real *sums = scratch + (long)member * (TOTALS + SHARED);
        real shared[SHARED + 1];
        load_shared(parameters + (long)member * PARAMETERS, shared);
        for (int i = 0; i < TOTALS; i++) sums[i] = 0.0;
        for (int i = 0; i < SHARED; i++) sums[TOTALS + i] = shared[i];
        for (long i = TOTALS; i < ALL_TOTALS; i++) TOTALS_OF(member)[i] = 0.0;
    }

    for (long tile = tiles * item / items; tile < tiles * (item + 1) / items; tile++) {
        global const real *block = x + tile * COLUMNS * TILE_LENGTH;
        global const real *next = block + TILES_AHEAD * COLUMNS * TILE_LENGTH;
        for (int member = 0; member < members; member++) {
            global const double *beta = parameters + (long)member * PARAMETERS;
            global real *sums = scratch + (long)member * (TOTALS + SHARED);
            real dot[TILE_LENGTH][PREDICTORS], slope[TILE_LENGTH][PREDICTORS], shared[SHARED + 1];

            EACH_PREDICTOR(k) {
                real sum[TILE_LENGTH];
                EACH_VECTOR(v) sum[v] = 0.0;
                for (int j = 0; j < COLUMNS; j++)
                    EACH_VECTOR(v) sum[v] += block[j * TILE_LENGTH + v] * beta[j * PREDICTORS + k];
                if (LEVELS) {
                    tile_of_rows effects;
                    for (int lane = 0; lane < TILE; lane++) effects.lanes[lane] = EFFECTS_AT(beta, tile, lane, k);
                    EACH_VECTOR(v) sum[v] += effects.vectors[v];
                }
                EACH_VECTOR(v) dot[v][k] = sum[v];
            }

            for (int i = 0; i < SHARED; i++) shared[i] = sums[TOTALS + i];
            for (int v = 0; v < TILE_LENGTH; v++) {
                const long position = tile * TILE_LENGTH + v;
                real own[OWN], out[OUTPUTS];
                if (member == 0) {
                    const long later = position + TILES_AHEAD * TILE_LENGTH;
                    for (int i = 0; i < FETCHED; i++) PREFETCH(next + v * FETCHED + i);
                    for (int i = 0; i < CONSTANTS; i++) PREFETCH(constants + i * length + later);
                    for (int i = 0; i < CODES; i += 4) PREFETCH(codes + later * CODES * LANES + i * LANES);
                }
                load_own(constants, varying, length, member, position, own);
                look_up_tables(beta, own);
                row(dot[v], shared, own, slope[v], out);
                if (tile == tiles - 1)
                    clear_padding(position * LANES + (long8)(0, 1, 2, 3, 4, 5, 6, 7) >= rows, slope[v], out);
                for (int i = 0; i < SUMS; i++) sums[i] += out[i];
                for (int i = 0; i < TABLE_OUTPUTS; i++)
                    add_by_class(sums + SUMS + i * CLASSES, own[OUTCOME], out[SUMS + i]);
                store_per_row(per_row, length, member, position, out);
                // Here, so that a run of additions to one level overlaps with the next vector's maths.
                if (EFFECTS_WANTED) EACH_PREDICTOR(k) {
                    global double *by_level = TOTALS_OF(member) + TOTALS + k;
                    const vector_of_rows slopes = {slope[v][k]};
                    _Pragma("unroll") for (int lane = 0; lane < LANES; lane++)
                        add_to_coded(codes, by_level, tile, v * LANES + lane, slopes.lanes[lane]);
                    for (int lane = 0; lane < LANES; lane++)
                        add_to_sparse(SPARSE, by_level, position * LANES + lane, slopes.lanes[lane]);
                }
            }

            if (BETA_WANTED) EACH_PREDICTOR(k) {
                for (int j = 0; j < COLUMNS; j++) {
                    if (k == 0 && !IS_NARROW) PREFETCH(next + TILE_LENGTH * FETCHED + j);
                    real sum = sums[FIRST_BETA_TOTAL + j * PREDICTORS + k];
                    EACH_VECTOR(v) sum += block[j * TILE_LENGTH + v] * slope[v][k];
                    sums[FIRST_BETA_TOTAL + j * PREDICTORS + k] = sum;
                }
            }
        }
    }

    for (int member = 0; member < members; member++)
        for (int i = 0; i < TOTALS; i++) {
            const real sum = scratch[(long)member * (TOTALS + SHARED) + i];
            const double4 four = sum.lo + sum.hi;
            TOTALS_OF(member)[i] = (four.x + four.y) + (four.z + four.w);
        }
}
