#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void self_test(global double *values) {
    for (int i = 0; i < 2; i++) vstore4(log1p(exp(vload4(i, values))), i, values);  // real_cpu.cl says why four
}
