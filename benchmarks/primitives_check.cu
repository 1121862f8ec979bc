// Times an exported header against CUB's public call for one combination of types. It shares no code with the tuner.
// Built with -DCHECK_ALGORITHM=<n> -DCHECK_HEADER -DCHECK_ARCH -DCHECK_KEY -DCHECK_VALUE; run as: program keys.bin values.bin
// Prints the two mean times of the middle halves in microseconds, or fails if the outputs differ.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <vector>

#include CHECK_HEADER

using hotshape::empty_type;
using Key = CHECK_KEY;
using Value = CHECK_VALUE;
using Sum = decltype(Key() + Key());
using namespace hotshape::arch;
[[maybe_unused]] constexpr bool pairs = !std::is_same_v<Value, empty_type>;
constexpr size_t FLUSH_BYTES = 256 << 20;
constexpr int ROUNDS = 200;

static void must(cudaError_t status) {
    if (status) fprintf(stderr, "%s\n", cudaGetErrorString(status)), exit(1);
}

static char *zeros(size_t bytes) {
    char *address;
    must(cudaMalloc(&address, bytes + 256));
    must(cudaMemset(address, 0, bytes + 256));
    return address;
}

static char *upload(const char *path, size_t &bytes) {
    std::vector<char> content(bytes = std::filesystem::file_size(path));
    std::ifstream(path, std::ios::binary).read(content.data(), bytes);
    char *address = zeros(bytes);
    if (bytes) must(cudaMemcpy(address, content.data(), bytes, cudaMemcpyHostToDevice));
    return address;
}

__global__ void flush(int *words) {
    int seen = 0;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < FLUSH_BYTES / 4; i += gridDim.x * blockDim.x) seen |= words[i];
    if (seen) *words = seen;
}

template <class V> cudaError_t call(bool tuned, void *scratch, size_t &bytes, Key *in, Key *out, V *values, V *values_out, uint32_t n) {
#if CHECK_ALGORITHM == 0
    using Config = hotshape::device_merge_config<CHECK_ARCH, Key, V>;
    const uint32_t half = n / 2;
    V *second = values;
    if constexpr (pairs) second += half;
    if (tuned) return hotshape::device_merge<Config>(scratch, bytes, in, values, half, in + half, second, n - half, out, values_out);
    if constexpr (pairs)
        return cub::DeviceMerge::MergePairs(scratch, bytes, in, values, half, in + half, second, n - half, out, values_out);
    else
        return cub::DeviceMerge::MergeKeys(scratch, bytes, in, half, in + half, n - half, out);
#elif CHECK_ALGORITHM == 1
    if (tuned) return hotshape::device_reduce<hotshape::device_reduce_config<CHECK_ARCH, Key>>(scratch, bytes, in, (Sum *)out, n);
    return cub::DeviceReduce::Sum(scratch, bytes, in, (Sum *)out, n);
#elif CHECK_ALGORITHM == 2
    if (tuned) return hotshape::device_scan<hotshape::device_scan_config<CHECK_ARCH, Key>>(scratch, bytes, in, out, n);
    return cub::DeviceScan::InclusiveSum(scratch, bytes, in, out, n);
#else
    using Config = hotshape::device_radix_sort_config<CHECK_ARCH, Key, V>;
    if (tuned) return hotshape::device_radix_sort<Config>(scratch, bytes, in, out, values, values_out, n);
    if constexpr (pairs)
        return cub::DeviceRadixSort::SortPairs(scratch, bytes, in, out, values, values_out, n);
    else
        return cub::DeviceRadixSort::SortKeys(scratch, bytes, in, out, n);
#endif
}

int main(int, char **paths) {
    size_t key_bytes, value_bytes, needed[2];
    Key *keys = (Key *)upload(paths[1], key_bytes);
    Value *values = (Value *)upload(paths[2], value_bytes);
    char *out = zeros(key_bytes + value_bytes + 256);
    Value *values_out = (Value *)(out + (key_bytes + 255) / 256 * 256);
    auto run = [&](int tuned, void *scratch) {
        must(call(tuned, scratch, needed[tuned], keys, (Key *)out, values, values_out, key_bytes / sizeof(Key)));
    };
    run(0, nullptr), run(1, nullptr);
    char *scratch = zeros(std::max(needed[0], needed[1]));
    int *cold = (int *)zeros(FLUSH_BYTES);

    std::vector<char> outputs[2];
    for (int tuned : {0, 1}) {
        outputs[tuned].resize(key_bytes + value_bytes + 256);
        must(cudaMemset(out, 0, outputs[tuned].size()));
        run(tuned, scratch);
        must(cudaMemcpy(outputs[tuned].data(), out, outputs[tuned].size(), cudaMemcpyDeviceToHost));
    }
    if (outputs[0] != outputs[1]) return fprintf(stderr, "the outputs differ\n"), 1;

    cudaEvent_t start, stop;
    must(cudaEventCreate(&start)), must(cudaEventCreate(&stop));
    std::vector<float> ms[2];
    for (int sample = 0, tuned = 0; sample < 2 * ROUNDS; sample++) {
        tuned = sample % 2 ? !tuned : rand() % 2;  // a fixed order could fall in step with the device
        flush<<<2048, 256>>>(cold);                // long enough for the call to be queued behind it
        if (CHECK_ALGORITHM != 1) must(cudaMemsetAsync(cold, 0, std::min(key_bytes + value_bytes, FLUSH_BYTES)));  // as an earlier call's output
        must(cudaEventRecord(start));
        run(tuned, scratch);
        must(cudaEventRecord(stop)), must(cudaEventSynchronize(stop));
        must(cudaEventElapsedTime(&ms[tuned].emplace_back(), start, stop));
    }
    for (auto &times : ms) {
        std::sort(times.begin(), times.end());
        printf("%f ", 1e3 * std::accumulate(&times[ROUNDS / 4], &times[ROUNDS * 3 / 4], 0.0) / (ROUNDS / 2));
    }
}
