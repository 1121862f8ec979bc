// Copies a matrix between any two layouts at the speed of aligned accesses. blockIdx.y walks the batch.

constexpr int CHUNK = 8;  // units in 16 bytes

struct __attribute__((aligned(16))) Chunk {
    unsigned words[4];
};

__device__ inline int units_past_alignment(const unsigned short *at) { return (unsigned long long)at / 2 % CHUNK; }

// The 16 bytes that start `shift` units into two neighbouring chunks.
__device__ inline Chunk shifted(Chunk low, Chunk high, int shift) {
    unsigned words[8];
#pragma unroll
    for (int i = 0; i < 4; i++) words[i] = low.words[i], words[4 + i] = high.words[i];
#pragma unroll
    for (int i = 0; i < 6; i++) words[i] = shift & 4 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; i++) words[i] = shift & 2 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 4; i++) low.words[i] = shift & 1 ? words[i] >> 16 | words[i + 1] << 16 : words[i];
    return low;
}

extern "C" __global__ void hotshape_gemm_repack(const hs_copy_arguments p) {
    for (unsigned index = blockIdx.x * blockDim.x + threadIdx.x; index < p.chunks * p.cols; index += gridDim.x * blockDim.x) {
        unsigned col = index / p.chunks;
        const unsigned short *from = p.from + blockIdx.y * p.from_stride + col * p.from_ld;
        unsigned short *to = p.to + blockIdx.y * p.to_stride + col * p.to_ld;
        int row = (index - col * p.chunks) * CHUNK - units_past_alignment(to);
        int rows = p.rows, from_rows = col < p.from_cols ? p.from_rows : 0;
        int shift = units_past_alignment(from + row);
        // Nothing outside the column is touched, not even the rest of an aligned chunk.
        if (row >= shift && row - shift + (shift ? 2 : 1) * CHUNK <= min(rows, from_rows)) {
            const Chunk *source = (const Chunk *)(from + row - shift);
            *(Chunk *)(to + row) = shifted(source[0], source[shift ? 1 : 0], shift);
            continue;
        }
        unsigned short units[CHUNK];
#pragma unroll
        for (int i = 0; i < CHUNK; i++) units[i] = row + i >= 0 && row + i < from_rows ? from[row + i] : 0;
#pragma unroll
        for (int i = 0; i < CHUNK; i++)
            if (row + i >= 0 && row + i < rows) to[row + i] = units[i];
    }
}
