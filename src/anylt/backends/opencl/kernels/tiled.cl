// For GPU-like devices. A work-group computes a tile from two buffers of local memory: while it multiplies one
// step of DEPTH, the next is on its way from global memory. A work-item holds ROWS by COLUMNS sums, in quads of four.

#define DOWN (TILE_ROWS / ROWS)
#define ACROSS (TILE_COLUMNS / COLUMNS)
#define ITEMS (DOWN * ACROSS)
#define LINES(side) ((side) == LEFT ? TILE_ROWS : TILE_COLUMNS)
#define BY_DEPTH(side) ((side) == LEFT ? LEFT_BY_DEPTH : RIGHT_BY_DEPTH)
#define IS_ALIGNED(side) ((side) == LEFT ? LEFT_ALIGNED : RIGHT_ALIGNED)
// In quads. The one more spreads a transposing store over the banks.
#define PITCH(side) (LINES(side) / 4 + 1)
#define QUADS(side) (LINES(side) * DEPTH / 4 / ITEMS)
#define BUFFER (DEPTH * (PITCH(LEFT) + PITCH(RIGHT)))
// Tiles run in bands of this many rows of them, so that those in flight share their operands in the cache.
#define BAND 8
// In place of the depth of a step, which the compiler then need not check.
#define WHOLE -1
// Thirty-two neighbouring work-items cover eight quads by four, which takes the fewest reads of local memory.
#define PATCH (ACROSS < 8 ? ACROSS : 8)

// The first line and depth of a quad, which runs the way that the factor's memory does.
INLINE int2 quad_at(int side, int index) {
    const uint quad = index * ITEMS + get_local_id(0);
    if (BY_DEPTH(side)) return (int2)(quad / (DEPTH / 4), quad % (DEPTH / 4) * 4);
    return (int2)(quad % (LINES(side) / 4) * 4, quad / (LINES(side) / 4));
}

// A line past the edge repeats the last, since its sums are not stored.
INLINE void fetch(PARAMETERS, const matrices_t *x, int side, long first, long lines, int depth, vector_t *quads) {
    UNROLLED for (int index = 0; index < QUADS(side); index++) {
        const int2 at = quad_at(side, index);
        if (IS_ALIGNED(side) && depth == WHOLE) {
            const long line = min(first + at.x, lines - (BY_DEPTH(side) ? 1 : 4));
            quads[index] = factors(ARGUMENTS, x, side, line, at.y);
            continue;
        }
        sum_t values[4];
        UNROLLED for (int e = 0; e < 4; e++) {
            const long line = min(first + at.x + e * !BY_DEPTH(side), lines - 1);
            const int d = at.y + e * BY_DEPTH(side);
            // Adding a negative zero changes no sum, not even the sign of a zero.
            values[e] = depth == WHOLE || d < depth ? factor(ARGUMENTS, x, side, line, d) : side == LEFT ? -(sum_t)0 : 0;
        }
        quads[index] = (vector_t)(values[0], values[1], values[2], values[3]);
    }
}

INLINE void stash(int side, const vector_t *quads, __local vector_t *to) {
    UNROLLED for (int index = 0; index < QUADS(side); index++) {
        const int2 at = quad_at(side, index);
        if (BY_DEPTH(side)) {
            __local sum_t *first = (__local sum_t *)(to + at.y * PITCH(side)) + at.x;
            first[0] = quads[index].x;
            first[4 * PITCH(side)] = quads[index].y;
            first[8 * PITCH(side)] = quads[index].z;
            first[12 * PITCH(side)] = quads[index].w;
        } else {
            to[at.y * PITCH(side) + at.x / 4] = quads[index];
        }
    }
}

INLINE void multiply(__local const vector_t *buffer, int row, int column, vector_t sums[ROWS][COLUMNS / 4]) {
    __local const vector_t *a = buffer + row, *b = buffer + DEPTH * PITCH(LEFT) + column;
    UNROLLED for (int d = 0; d < DEPTH; d++)
        UNROLLED for (int r = 0; r < ROWS / 4; r++) {
            const vector_t left = a[d * PITCH(LEFT) + r * DOWN];
            UNROLLED for (int q = 0; q < COLUMNS / 4; q++) {
                const vector_t right = b[d * PITCH(RIGHT) + q * ACROSS];
                sums[4 * r][q] = MULTIPLY_ADD((vector_t)left.x, right, sums[4 * r][q]);
                sums[4 * r + 1][q] = MULTIPLY_ADD((vector_t)left.y, right, sums[4 * r + 1][q]);
                sums[4 * r + 2][q] = MULTIPLY_ADD((vector_t)left.z, right, sums[4 * r + 2][q]);
                sums[4 * r + 3][q] = MULTIPLY_ADD((vector_t)left.w, right, sums[4 * r + 3][q]);
            }
        }
}

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tiled(KERNEL_PARAMETERS) {
    __local vector_t buffers[2 * BUFFER];
    const uint item = get_local_id(0);
    const int row = item / PATCH % DOWN, column = item / PATCH / DOWN * PATCH + item % PATCH;
    const uint down = layout[0], across = layout[1], group = get_group_id(0), tile = group % (down * across);
    const uint band = tile / (BAND * across) * BAND, height = min((uint)BAND, down - band);
    const long top = (long)(band + (tile - band * across) % height) * TILE_ROWS;
    const long left = (long)((tile - band * across) / height) * TILE_COLUMNS;
    const long rows = LENGTH(2), columns = LENGTH(1) * PLANES, depth = LENGTH(0) * PARTS;
    matrices_t x;
    matrices_at(layout, &call, group / (down * across), &x);

    vector_t sums[ROWS][COLUMNS / 4], next_a[QUADS(LEFT)], next_b[QUADS(RIGHT)];
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int q = 0; q < COLUMNS / 4; q++) sums[r][q] = 0;
    // The step that is not whole comes first, so that the loop has no edge to mind.
    const int lead = (depth - 1) % DEPTH + 1;
    fetch(ARGUMENTS, &x, LEFT, top, rows, lead, next_a);
    fetch(ARGUMENTS, &x, RIGHT, left, columns, lead, next_b);
    stash(LEFT, next_a, buffers);
    stash(RIGHT, next_b, buffers + DEPTH * PITCH(LEFT));
    EACH_ARRAY x.at[array] += lead / PARTS * x.depth[array];
    int turn = 0;
    ROLLED for (uint steps = (depth - 1) / DEPTH; steps; steps--) {
        fetch(ARGUMENTS, &x, LEFT, top, rows, WHOLE, next_a);
        fetch(ARGUMENTS, &x, RIGHT, left, columns, WHOLE, next_b);
        EACH_ARRAY x.at[array] += DEPTH / PARTS * x.depth[array];
        // Here it also keeps the compiler from putting the fetches off until they are needed.
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply(buffers + turn, row, column, sums);
        turn = BUFFER - turn;
        stash(LEFT, next_a, buffers + turn);
        stash(RIGHT, next_b, buffers + turn + DEPTH * PITCH(LEFT));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    multiply(buffers + turn, row, column, sums);

    // The sums pass through local memory, a row of each work-item's at a time, so that the epilogue is compiled
    // once and neighbouring work-items store neighbouring elements.
    matrices_at(layout, &call, group / (down * across), &x);
    ROLLED for (int slice = 0; slice < ROWS; slice++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED for (int r = 0; r < ROWS; r++)
            if (r == slice)
                UNROLLED for (int q = 0; q < COLUMNS / 4; q++)
                    buffers[row * PITCH(RIGHT) + q * ACROSS + column] = sums[r][q];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint e = 0; e < COLUMNS / PLANES; e++) {
            const uint place = (e * ITEMS + item) * PLANES, i = place / TILE_COLUMNS, j = place % TILE_COLUMNS;
            const long own_row = top + (slice / 4 * DOWN + i) * 4 + slice % 4;
            __local const sum_t *planes = (__local sum_t *)(buffers + i * PITCH(RIGHT)) + j;
            if (own_row < rows && left + j < columns)
                finish_at(ARGUMENTS, &call, &x, own_row, (left + j) / PLANES, planes);
        }
    }
}
