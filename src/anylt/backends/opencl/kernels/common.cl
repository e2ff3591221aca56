// What every kernel shares. `source.py` writes the types, the readers and `finish` that come before this.
//
// `layout` holds a few numbers, then each axis's length and every array's stride along it. Axis 0 is summed over.
// All of that is read at run time, so a kernel serves any sizes and strides.

#define LENGTH(axis) layout[HEADER + (axis) * (ARRAYS + 1)]
#define STRIDE(axis, array) layout[HEADER + (axis) * (ARRAYS + 1) + 1 + (array)]
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define EACH_ARRAY UNROLLED for (int array = 0; array < ARRAYS; array++)
#define LAYOUT __global const long *layout
#define KERNEL_PARAMETERS __global const long *restrict layout, const call_t call, PARAMETERS

// Where each array has the element with this index among the axes from `axis` on.
INLINE void locate(LAYOUT, const call_t *call, int axis, ulong index, long *at) {
    EACH_ARRAY at[array] = call->first[array];
    ROLLED for (; index; axis++) {
        ulong length = LENGTH(axis), rest = index / length;
        EACH_ARRAY at[array] += (long)(index - rest * length) * STRIDE(axis, array);
        index = rest;
    }
}

INLINE void strides_along(LAYOUT, int axis, long *strides) {
    EACH_ARRAY strides[array] = STRIDE(axis, array);
}

#if FACTORS
// Every product is computed as a real one. A complex product has twice the depth, and each column of the result is
// PLANES neighbouring columns: the real and the imaginary sums of each lane.
#define LEFT 0
#define RIGHT 1

typedef struct {
    long at[ARRAYS], depth[ARRAYS], column[ARRAYS], row[ARRAYS];
} matrices_t;

#define LINE_STRIDE(x, side) ((side) == LEFT ? (x)->row[0] : (x)->column[1])

// A line is a row of the left factor, or a column of the right.
INLINE sum_t factor(PARAMETERS, const matrices_t *x, int side, ulong line, ulong depth) {
    long k = depth / PARTS, column = line / PLANES;
    int imaginary = depth % PARTS, part = line % PARTS;
    if (side == LEFT) return read0(x0, x->at[0] + (long)line * x->row[0] + k * x->depth[0], imaginary);
    sum_t value =
#if FACTORS == 3
        line / PARTS % 2 ? read2(x2, x->at[2] + column * x->column[2] + k * x->depth[2], part ^ imaginary) :
#endif
        read1(x1, x->at[1] + column * x->column[1] + k * x->depth[1], part ^ imaginary);
    return imaginary && !part ? -value : value;
}

#if WIDTH > 1
// Neighbours in memory, of a factor whose elements are the real product's own.
INLINE vector_t factors(PARAMETERS, const matrices_t *x, int side, long line, long depth) {
    long at = x->at[side] + line * LINE_STRIDE(x, side) + depth * x->depth[side];
    return side == LEFT ? read_vector0(x0, at) : read_vector1(x1, at);
}

// In a tiled product axis 1 is the columns, axis 2 the rows, and the others are the batch.
INLINE void matrices_at(LAYOUT, const call_t *call, ulong batch, matrices_t *x) {
    locate(layout, call, 3, batch, x->at);
    strides_along(layout, 0, x->depth);
    strides_along(layout, 1, x->column);
    strides_along(layout, 2, x->row);
}

INLINE void finish_at(
    PARAMETERS, const call_t *call, const matrices_t *x, long row, long column, __local const sum_t *planes
) {
    long at[ARRAYS];
    sum_t sums[PLANES];
    EACH_ARRAY at[array] = x->at[array] + row * x->row[array] + column * x->column[array];
    UNROLLED for (int plane = 0; plane < PLANES; plane++) sums[plane] = planes[plane];
    finish(ARGUMENTS, call, at, sums);
}
#endif
#endif
