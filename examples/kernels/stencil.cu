// The mean of each point's square neighbourhood. The input has a border of RADIUS on every side.
#define RADIUS 2
#define WIDTH (2 * RADIUS + 1)

extern "C" __global__ void __launch_bounds__(BLOCK_X * BLOCK_Y) stencil(const float *__restrict__ in, float *out, int n) {
    const int x = (blockIdx.x * BLOCK_X + threadIdx.x) * TILE_X, y = (blockIdx.y * BLOCK_Y + threadIdx.y) * TILE_Y;
    if (x >= n || y >= n) return;
    float sums[TILE_Y][TILE_X] = {};
#pragma unroll
    for (int row = 0; row < TILE_Y + 2 * RADIUS; row++) {
        float line[TILE_X + 2 * RADIUS];
#pragma unroll
        for (int i = 0; i < TILE_X + 2 * RADIUS; i++) line[i] = in[(y + row) * (n + 2 * RADIUS) + x + i];
#pragma unroll
        for (int i = 0; i < TILE_X; i++) {
            float across = 0;
#pragma unroll
            for (int k = 0; k < WIDTH; k++) across += line[i + k];
#pragma unroll
            for (int j = 0; j < TILE_Y; j++)
                if (row >= j && row < j + WIDTH) sums[j][i] += across;
        }
    }
#pragma unroll
    for (int j = 0; j < TILE_Y; j++)
#pragma unroll
        for (int i = 0; i < TILE_X; i++) out[(y + j) * n + x + i] = sums[j][i] * (1.0f / (WIDTH * WIDTH));
}
