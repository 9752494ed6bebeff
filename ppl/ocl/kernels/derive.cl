// Run once for each tile of data. Fills the DERIVED vectors that follow the GIVEN ones, by the generated `derive`.
kernel void derive_tile(global real *constants) {
    const long length = get_global_size(0) * (TILE / LANES), first = get_global_id(0) * (TILE / LANES);
    for (long position = first; position < first + TILE / LANES; position++) {
        real own[GIVEN + DERIVED];
        for (int i = 0; i < GIVEN; i++) own[i] = constants[i * length + position];
        derive(own);
        for (int i = GIVEN; i < GIVEN + DERIVED; i++) constants[i * length + position] = own[i];
    }
}
