// The coded terms of a design. Each tile holds TILE codes for the first term, then for the second, and so on.
#if LEVELS <= 65536
typedef ushort code;
#else
typedef uint code;
#endif
#define EACH_CODE(c) _Pragma("unroll") for (int c = 0; c < CODES; c++)
#define CODE_OF(c) ((long)codes[(tile * CODES + (c)) * TILE + lane] * PREDICTORS)

INLINE double coded_sum(global const code *codes, global const double *effects, long tile, int lane) {
    double sum = 0.0;
    EACH_CODE(c) sum += effects[CODE_OF(c)];
    return sum;
}

INLINE void add_to_coded(global const code *codes, global double *sums, long tile, int lane, double slope) {
    EACH_CODE(c) sums[CODE_OF(c)] += slope;
}
