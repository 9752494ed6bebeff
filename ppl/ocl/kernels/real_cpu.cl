// On a CPU a `real` is eight rows side by side. Its exp and log are written out, without branches or
// tables, because the driver's cost more than reading x does. They are good to about 2 ulp, and treat
// subnormal numbers as zero, as XLA does.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define INLINE static inline __attribute__((always_inline))
#define EACH_PREDICTOR(k) for (int k = 0; k < PREDICTORS; k++)
#define LANES 8
typedef double8 real;
typedef long8 mask;
typedef long8 whole;
#define AS_REAL as_double8
#define AS_WHOLE as_long8
#define AS_UNSIGNED as_ulong8

// The driver's functions get four lanes at a time. On AMD's Zen 4, PoCL 3.0 links an AVX-512 library to kernels built
// without AVX-512, and any call that passes eight doubles crashes.
#define BUILTIN(f, x) ((real)(f((x).lo), f((x).hi)))
#define BUILTIN2(f, x, y) ((real)(f((x).lo, (y).lo), f((x).hi, (y).hi)))
#define CONVERT_TO_REAL(n) BUILTIN(convert_double4, n)
#define CONVERT_TO_WHOLE(x) ((whole)(convert_long4((x).lo), convert_long4((x).hi)))
INLINE real abs_real(real x) { return AS_REAL(AS_WHOLE(x) & LONG_MAX); }

#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define ROUNDER 0x1.8p52  // adding this leaves the nearest integer in the low bits

// exp(x), less one if asked.
INLINE real exp_near(real x, bool less_one) {
    const real shifted = x * M_LOG2E + ROUNDER;
    const real n = shifted - ROUNDER;
    const real r = x - n * LN2_HIGH - n * LN2_LOW, r2 = r * r, r4 = r2 * r2;
    // Chebyshev's fit to 2 (exp(r) - 1 - r) / r^2, in short independent chains. It is doubled so that 2^1024 is
    // never formed. mpmath.chebyfit gives the coefficients, here and for the logarithm.
    const real low = (1.0000000000000002 + r * 0.33333333333333337)
        + r2 * (0.08333333333324826 + r * 0.016666666666660123);
    const real middle = (0.0027777777834427433 + r * 3.9682539726107235e-4)
        + r2 * (4.960304259190875e-5 + r * 5.511453691999413e-6);
    const real high = 5.524017689081949e-7 + r * 5.020077099102064e-8;
    const real growth = 2.0 * r + r2 * (low + r4 * (middle + r4 * high));
    const real half_power = as_double8((as_long8(shifted) + 1022) << 52);
    const real near_one = x == 0.0 ? x : 2.0 * (growth * (0.5 * half_power) + (half_power - 0.5));
    const real result = less_one ? near_one : (2.0 + growth) * half_power;
    return x < -708.0 ? (real)(less_one ? -1.0 : 0.0) : x > 709.782712893384 ? (real)INFINITY : result;
}

INLINE real exp_real(real x) { return exp_near(x, false); }
INLINE real expm1_real(real x) { return exp_near(x, true); }

// log(u), given u - 1 to full precision. With u = 2^n m and s = (m - 1) / (m + 1), log m = 2 atanh s.
INLINE real log_near(real u, real u_less_one) {
    const ulong8 biased = (as_ulong8(u) + (0x3ff0000000000000UL - 0x3fe6a09e667f3bcdUL)) >> 52;
    const real n = as_double8(biased | 0x4330000000000000UL) - (0x1p52 + 1023);
    const real f = n == 0.0 ? u_less_one : as_double8(as_ulong8(u) - ((biased - 1023) << 52)) - 1.0;
    const real s = f / (2.0 + f), z = s * s, z2 = z * z, z4 = z2 * z2;
    const real low = (0.666666666666667 + z * 0.39999999999899444)
        + z2 * (0.2857142862600327 + z * 0.22222211130259878);
    const real high = (0.18182889455674947 + z * 0.15331710618210773) + z2 * 0.14616585424888623;
    const real series = z * (low + z4 * high);  // 2 atanh(s) / s - 2
    const real result = n * M_LN2 + (f - s * (f - series));
    const real edge = u < 0.0 ? (real)NAN : u < DBL_MIN ? (real)(-INFINITY) : u;
    return (u >= DBL_MIN) & (u <= DBL_MAX) ? result : edge;
}

INLINE real log_real(real x) { return log_near(x, x - 1.0); }
INLINE real log1p_real(real x) { return log_near(1.0 + x, x); }
