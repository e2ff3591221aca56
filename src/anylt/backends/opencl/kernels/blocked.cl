// For CPU-like devices. One work-item computes a block of the result, with local memory standing for its caches:
// a block of A, a panel of B and the sums. ROWS by VECTORS of those sums are in registers at a time.

#define PANEL (VECTORS * WIDTH)
// As in `blocked.py`. Any other packing goes element by element.
#define COPYING 1
#define TRANSPOSING 2

// Into lines of `pitch`, which run along the depth for the left factor and across it for the right. What lies past
// the matrix, up to `outer_padded` and `inner_padded`, is zero.
INLINE void pack(
    PARAMETERS, const matrices_t *x, int side, long line, long depth, __local sum_t *to, int pitch,
    int outer, int inner, int outer_padded, int inner_padded
) {
#define AT(o, i) side, line + (side == LEFT ? (o) : (i)), depth + (side == LEFT ? (i) : (o))
    const int packing = side == LEFT ? LEFT_PACKING : RIGHT_PACKING, whole = inner / WIDTH * WIDTH;
    int packed = 0;
    if (packing == COPYING) {
        ROLLED for (; packed < outer; packed++)
            ROLLED for (int i = 0; i < whole; i += WIDTH)
                *(__local vector_t *)(to + packed * pitch + i) = factors(ARGUMENTS, x, AT(packed, i));
    } else if (packing == TRANSPOSING) {
        packed = outer / WIDTH * WIDTH;
        ROLLED for (int i = 0; i < whole; i += WIDTH)
            ROLLED for (int o = 0; o < packed; o += WIDTH) {
                // Each round moves one bit of the index from within the vectors to among them.
                vector_t square[WIDTH], next[WIDTH];
                UNROLLED for (int v = 0; v < WIDTH; v++) square[v] = factors(ARGUMENTS, x, AT(o, i + v));
                ROLLED for (int bit = 1; bit < WIDTH; bit *= 2) {
                    UNROLLED for (int v = 0; v < WIDTH / 2; v++) {
                        next[v] = (vector_t)(square[2 * v].even, square[2 * v + 1].even);
                        next[v + WIDTH / 2] = (vector_t)(square[2 * v].odd, square[2 * v + 1].odd);
                    }
                    UNROLLED for (int v = 0; v < WIDTH; v++) square[v] = next[v];
                }
                UNROLLED for (int v = 0; v < WIDTH; v++) *(__local vector_t *)(to + (o + v) * pitch + i) = square[v];
            }
    }
    ROLLED for (int o = whole == inner_padded ? packed : 0; o < outer_padded; o++) {
        int i = o < packed ? whole : 0;
        ROLLED for (int zero = i; zero < inner_padded; zero += WIDTH) *(__local vector_t *)(to + o * pitch + zero) = 0;
        ROLLED for (; o < outer && i < inner; i++) to[o * pitch + i] = factor(ARGUMENTS, x, AT(o, i));
    }
}

INLINE void multiply(__local const sum_t *a, __local const vector_t *b, __local vector_t *c, int steps, bool resumes) {
    vector_t sums[ROWS][VECTORS];
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = 0;
    if (resumes)
        UNROLLED for (int r = 0; r < ROWS; r++)
            UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = c[r * VECTORS + v];
    ROLLED for (long d = 0; d < steps; d++)
        UNROLLED for (int r = 0; r < ROWS; r++)
            UNROLLED for (int v = 0; v < VECTORS; v++)
                sums[r][v] = MULTIPLY_ADD((vector_t)a[r * DEPTH + d], b[d * VECTORS + v], sums[r][v]);
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int v = 0; v < VECTORS; v++) c[r * VECTORS + v] = sums[r][v];
}

// The arrays must not be passed to a function that is not inlined: PoCL then shares them between its threads.
__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void blocked(KERNEL_PARAMETERS) {
    __local vector_t a[MOST_ROWS * DEPTH / WIDTH], b[DEPTH * VECTORS], c[MOST_ROWS * MOST_COLUMNS / WIDTH];
    const ulong block = get_global_id(0);
    const ulong block_rows = layout[0], block_columns = layout[1], down = layout[2], across = layout[3];
    const long top = block % down * block_rows, left = block / down % across * block_columns;
    const long depth = LENGTH(0) * PARTS;
    const int rows = min((long)block_rows, LENGTH(2) - top), padded_rows = (rows + ROWS - 1) / ROWS * ROWS;
    const int columns = min((long)block_columns, LENGTH(1) * PLANES - left);
    matrices_t x;
    matrices_at(layout, &call, block / down / across, &x);

    ROLLED for (long d = 0; d < depth; d += DEPTH) {
        const int steps = min((long)DEPTH, depth - d);
        pack(ARGUMENTS, &x, LEFT, top, d, (__local sum_t *)a, DEPTH, rows, steps, padded_rows, steps);
        ROLLED for (int j = 0; j < columns; j += PANEL) {
            const int width = min(PANEL, columns - j);
            __local vector_t *panel = c + j / WIDTH * padded_rows;
            pack(ARGUMENTS, &x, RIGHT, left + j, d, (__local sum_t *)b, PANEL, steps, width, steps, PANEL);
            ROLLED for (int i = 0; i < rows; i += ROWS)
                multiply((__local sum_t *)a + i * DEPTH, b, panel + i * VECTORS, steps, d > 0);
        }
    }
    ROLLED for (long i = 0; i < rows; i++)
        ROLLED for (long j = 0; j < columns; j += PANEL) {
            __local const sum_t *sums = (__local sum_t *)c + j * padded_rows + i * PANEL;
            const long count = min((long)PANEL, columns - j) / PLANES;
            for (long e = 0; e < count; e++)
                finish_at(ARGUMENTS, &call, &x, top + i, (left + j) / PLANES + e, sums + e * PLANES);
        }
}
