// What every form of the kernel does for a row. The generated `prepare` and `row` come before this file.
// A "member" is one parameter vector of a batch; spec.py gives the order of its parameters and totals.
#define BETAS (COLUMNS * PREDICTORS)
#define FIRST_EFFECT (BETAS + SHARED_INPUTS + TABLES * CLASSES)
#define PARAMETERS (FIRST_EFFECT + (long)LEVELS * PREDICTORS)
#define OWN (CONSTANTS + VARYING + TABLES)
#define OUTPUTS (SUMS + TABLE_OUTPUTS + ROW_OUTPUTS)
#define FIRST_BETA_TOTAL (SUMS + TABLE_OUTPUTS * CLASSES)
#define TOTALS (FIRST_BETA_TOTAL + BETA_WANTED * BETAS)
#define ALL_TOTALS (TOTALS + (long)EFFECTS_WANTED * LEVELS * PREDICTORS)
#define TILE_LENGTH (TILE / LANES)  // in reals
#define FEW_CLASSES 8  // up to here, comparing a vector with every class beats indexing lane by lane

#define KERNEL_ARGUMENTS                                                                                  \
    global const real *restrict x, global const real *restrict constants,                                 \
    global const real *restrict varying, global const double *restrict parameters,                        \
    global real *restrict per_row, global real *restrict partial, global const code *restrict codes,       \
    global const long *restrict starts, global const code *restrict places,                               \
    global const double *restrict entries, const long rows, const int members

INLINE long tile_count(long rows) { return (rows + TILE - 1) / TILE; }

// What the coded and sparse terms add to one row's eta.
#define EFFECTS_AT(member_parameters, tile, lane, k)                      \
    (coded_sum(codes, (member_parameters) + FIRST_EFFECT + (k), tile, lane) + \
     sparse_sum(SPARSE, (member_parameters) + FIRST_EFFECT + (k), (tile) * TILE + (lane)))

// Clamped, so that an outcome which JAX has not shown us cannot index out of bounds.
INLINE int class_of(double y) { return y > 0.0 ? (y < CLASSES - 1 ? (int)y : CLASSES - 1) : 0; }

INLINE void load_shared(global const double *member_parameters, real *shared) {
    for (int i = 0; i < SHARED_INPUTS; i++) shared[i] = member_parameters[BETAS + i];
    prepare(shared);
}

// Each per-row vector is `length` reals long, padded to whole tiles.
INLINE void load_own(global const real *constants, global const real *varying, long length, int member,
                     long position, real *own) {
    for (int i = 0; i < CONSTANTS; i++) own[i] = constants[i * length + position];
    for (int i = 0; i < VARYING; i++) own[CONSTANTS + i] = varying[(member * VARYING + i) * length + position];
}

INLINE void look_up_tables(global const double *member_parameters, real *own) {
    for (int i = 0; i < TABLES; i++) {
        global const double *table = member_parameters + BETAS + SHARED_INPUTS + i * CLASSES;
        const real y = own[OUTCOME];
#if LANES == 1
        own[CONSTANTS + VARYING + i] = table[class_of(y)];
#elif CLASSES <= FEW_CLASSES
        real entry = table[0];
        for (int k = 1; k < CLASSES; k++) entry = y == (double)k ? (real)table[k] : entry;
        own[CONSTANTS + VARYING + i] = entry;
#else
        own[CONSTANTS + VARYING + i] = (real)(
            table[class_of(y.s0)], table[class_of(y.s1)], table[class_of(y.s2)], table[class_of(y.s3)],
            table[class_of(y.s4)], table[class_of(y.s5)], table[class_of(y.s6)], table[class_of(y.s7)]);
#endif
    }
}

// Rows that only pad the last tile count for nothing.
INLINE void clear_padding(mask padding, real *slope, real *out) {
    EACH_PREDICTOR(k) slope[k] = padding ? (real)0.0 : slope[k];
    for (int i = 0; i < SUMS + TABLE_OUTPUTS; i++) out[i] = padding ? (real)0.0 : out[i];
}

INLINE void store_per_row(global real *per_row, long length, int member, long position, const real *out) {
    for (int i = 0; i < ROW_OUTPUTS; i++)
        per_row[(member * ROW_OUTPUTS + i) * length + position] = out[SUMS + TABLE_OUTPUTS + i];
}
