// JAX's operations, where OpenCL C has none or means something else. This file serves both forms of `real`:
// a true `mask` is -1 on a CPU and 1 on a GPU, so a mask is only ever tested, and never read as a number.

// fmin and fmax would drop a NaN. These two choices, each one instruction on a CPU, differ only at a NaN or at
// zeros of opposite sign. Merging their bits then gives NaN or -0.
INLINE real min_real(real a, real b) { return AS_REAL(AS_WHOLE(a < b ? a : b) | AS_WHOLE(b < a ? b : a)); }
INLINE real max_real(real a, real b) { return -min_real(-a, -b); }

INLINE real sign_real(real x) { return x > 0.0 ? (real)1.0 : x < 0.0 ? (real)-1.0 : x; }
INLINE real logistic_real(real x) { return 1.0 / (1.0 + exp_real(-x)); }

// Whether x is a new best for argmax and argmin, which give the first NaN if there is one.
INLINE mask above_real(real x, real best) { return !(x <= best) & (best == best); }
INLINE mask below_real(real x, real best) { return !(x >= best) & (best == best); }
INLINE mask above_whole(whole n, whole best) { return n > best; }
INLINE mask below_whole(whole n, whole best) { return n < best; }

// A `whole` holds a signed integer of any width in 64 bits. Overflow wraps, which C promises only without a sign.
INLINE whole wrap(whole n, int width) { return AS_WHOLE(AS_UNSIGNED(n) << (64 - width)) >> (64 - width); }
INLINE whole add_whole(whole a, whole b) { return AS_WHOLE(AS_UNSIGNED(a) + AS_UNSIGNED(b)); }
INLINE whole sub_whole(whole a, whole b) { return AS_WHOLE(AS_UNSIGNED(a) - AS_UNSIGNED(b)); }
INLINE whole mul_whole(whole a, whole b) { return AS_WHOLE(AS_UNSIGNED(a) * AS_UNSIGNED(b)); }
INLINE whole neg_whole(whole n) { return sub_whole((whole)0, n); }
INLINE whole abs_whole(whole n) { return n < 0 ? neg_whole(n) : n; }
INLINE whole min_whole(whole a, whole b) { return a < b ? a : b; }
INLINE whole max_whole(whole a, whole b) { return a > b ? a : b; }
INLINE whole sign_whole(whole n) { return n > 0 ? (whole)1 : n < 0 ? (whole)-1 : n; }

// In XLA a / 0 is -1, a % 0 is a, and the least integer over -1 wraps. In C they may trap.
INLINE whole safe_divisor(whole b) { return b == 0 || b == -1 ? (whole)1 : b; }
INLINE whole div_whole(whole a, whole b) { return b == 0 ? (whole)-1 : b == -1 ? neg_whole(a) : a / safe_divisor(b); }
INLINE whole rem_whole(whole a, whole b) { return b == 0 ? a : a % safe_divisor(b); }

// Rounds towards 0, saturates, and takes NaN to 0. The driver converts only numbers that fit.
INLINE whole whole_of_real(real x, int width) {
    const long most = LONG_MAX >> (64 - width);
    const double limit = (double)((ulong)most + 1);
    const whole inside = CONVERT_TO_WHOLE(abs_real(x) < limit ? x : (real)0.0);
    return x >= limit ? (whole)most : x <= -limit ? (whole)(-most - 1) : inside;
}
