// On a GPU a `real` is one row.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
// Kernels built for different batch sizes must round alike, so only an explicit fma is fused.
#pragma OPENCL FP_CONTRACT OFF
#define INLINE static inline __attribute__((always_inline))
#define EACH_PREDICTOR(k) for (int k = 0; k < PREDICTORS; k++)
#define LANES 1
typedef double real;
typedef int mask;
typedef long whole;
#define AS_REAL as_double
#define AS_WHOLE as_long
#define AS_UNSIGNED as_ulong
#define BUILTIN(f, x) f(x)
#define BUILTIN2(f, x, y) f(x, y)
#define CONVERT_TO_REAL convert_double
#define CONVERT_TO_WHOLE convert_long

#define abs_real fabs
#define exp_real exp
#define expm1_real expm1
#define log_real log
#define log1p_real log1p
