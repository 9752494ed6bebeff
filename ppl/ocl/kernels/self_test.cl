#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void self_test(global double *values) {
    vstore8(log1p(exp(vload8(0, values))), 0, values);
}
