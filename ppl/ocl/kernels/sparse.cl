// The sparse term of a design, row after row.
// Only the kernel's own arguments are `restrict`: Oclgrind cannot run an inlined function that has such arguments.
#define SPARSE_ARGUMENTS global const long *starts, global const code *places, global const double *entries
#define SPARSE starts, places, entries
#define EACH_ENTRY(i) if (ENTRIES) for (long i = starts[position], end = starts[position + 1]; i < end; i++)

INLINE double sparse_sum(SPARSE_ARGUMENTS, global const double *effects, long position) {
    double sum = 0.0;
    EACH_ENTRY(i) sum = fma(entries[i], effects[(long)places[i] * PREDICTORS], sum);
    return sum;
}

INLINE void add_to_sparse(SPARSE_ARGUMENTS, global double *sums, long position, double slope) {
    EACH_ENTRY(i) sums[(long)places[i] * PREDICTORS] += entries[i] * slope;
}
