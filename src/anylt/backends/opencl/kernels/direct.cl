// Element by element, with no local memory: passes, reductions and small products.
//
// Axis 1 is cut into runs, whose elements lie `spacing` apart so that neighbouring work-items read neighbours.
// A piece is one run, at one place along the other axes. Each result is joined from `pieces` of them, which `parts`
// work-items share. Where nothing is reduced, both are 1.

__kernel void direct(KERNEL_PARAMETERS) {
    const ulong kept = layout[0], pieces = layout[1], parts = layout[2], runs = layout[3], item = get_global_id(0);
    const long run = layout[4], spacing = layout[5], parts_are_neighbours = layout[6], length = LENGTH(1);
    if (item >= kept * parts) return;
    const ulong result = parts_are_neighbours ? item / parts : item % kept;
    const ulong part = parts_are_neighbours ? item % parts : item / kept;
    long step[ARRAYS], start[ARRAYS], at[ARRAYS];
    strides_along(layout, 1, step);
#if FACTORS
    const long depth = LENGTH(0) * PARTS;
    matrices_t x = {{0}};
    strides_along(layout, 0, x.depth);
#endif
#if REDUCES
    value_t total = IDENTITY;
#endif

    ROLLED for (ulong piece = result * pieces + part; piece < (result + 1) * pieces; piece += parts) {
        const long place = piece % runs, first = place / spacing * spacing * run + place % spacing;
        const long end = min(first + run * spacing, length);
        locate(layout, &call, 2, piece / runs, start);
        ROLLED for (long index = first; index < end; index += spacing) {
            sum_t sums[PLANES] = {0};
            EACH_ARRAY at[array] = start[array] + index * step[array];
#if FACTORS
            EACH_ARRAY x.at[array] = at[array];
            ROLLED for (long d = 0; d < depth; d++) {
                const sum_t left = factor(ARGUMENTS, &x, LEFT, 0, d);
                UNROLLED for (int plane = 0; plane < PLANES; plane++)
                    sums[plane] = MULTIPLY_ADD(left, factor(ARGUMENTS, &x, RIGHT, plane, d), sums[plane]);
            }
#endif
#if REDUCES
            total = join(total, finish(ARGUMENTS, &call, at, sums));
#else
            finish(ARGUMENTS, &call, at, sums);
#endif
        }
    }
#if REDUCES
    // The parts of a result lie side by side.
    store_total(ARGUMENTS, start[ARRAYS - 1] + part, total);
#endif
}
