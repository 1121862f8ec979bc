#include <cub/device/device_radix_sort.cuh>

namespace hotshape {
namespace detail {

template <class Config, class Key, class V> struct radix_sort_hub {
    struct Policy : cub::detail::radix::policy_hub<Key, V, uint32_t>::Policy900 {
        using OnesweepPolicy =
            cub::AgentRadixSortOnesweepPolicy<Config::block_size_x, Config::ipt, Key, 1, cub::RADIX_RANK_MATCH_EARLY_COUNTS_ANY,
                                              is(Config::scan, "raking") ? cub::BLOCK_SCAN_RAKING_MEMOIZE : cub::BLOCK_SCAN_WARP_SCANS,
                                              cub::RADIX_SORT_STORE_DIRECT, 8, exactly<Config>>;
    };
    static_assert(Policy::ONESWEEP && Policy::ONESWEEP_RADIX_BITS == 8, "this CUB sorts in another way");
    // Policy inherits CUB's chain, which would pass it by.
    struct MaxPolicy {
        using ActivePolicy = Policy;
        template <class Dispatch> static cudaError_t Invoke(int, Dispatch &dispatch) { return dispatch.template Invoke<Policy>(); }
    };
};

template <class Key, class V> struct radix_sort_call {
    template <class Config>
    static cudaError_t tuned(void *scratch, size_t &scratch_bytes, Key *keys_in, Key *keys_out, V *values_in, V *values_out,
                             uint32_t count, cudaStream_t stream) {
        using Dispatch = cub::DispatchRadixSort<cub::SortOrder::Ascending, Key, V, uint32_t, cub::detail::identity_decomposer_t,
                                                radix_sort_hub<Config, Key, V>>;
        cub::DoubleBuffer<Key> keys(keys_in, keys_out);
        cub::DoubleBuffer<V> values(values_in, values_out);
        return Dispatch::Dispatch(scratch, scratch_bytes, keys, values, count, 0, 8 * sizeof(Key), false, stream);
    }

    static cudaError_t shipped(void *scratch, size_t &scratch_bytes, Key *keys_in, Key *keys_out, V *values_in, V *values_out,
                               uint32_t count, cudaStream_t stream) {
        if constexpr (std::is_same_v<V, cub::NullType>)
            return cub::DeviceRadixSort::SortKeys(scratch, scratch_bytes, keys_in, keys_out, count, 0, 8 * sizeof(Key), stream);
        else
            return cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, keys_in, keys_out, values_in, values_out, count, 0,
                                                   8 * sizeof(Key), stream);
    }
};

}  // namespace detail

// cub::DeviceRadixSort::SortPairs, or SortKeys for null values of empty_type.
template <class Config, class Key, class Value>
cudaError_t device_radix_sort(void *scratch, size_t &scratch_bytes, Key *keys_in, Key *keys_out, Value *values_in,
                              Value *values_out, uint32_t count, cudaStream_t stream = 0) {
    using V = detail::cub_value<Value>;
    V *in = (V *)values_in, *out = (V *)values_out;
    return detail::choose<Config, detail::radix_sort_call<Key, V>>(count, sizeof(Key) + detail::bytes_of<Value>, scratch,
                                                                   scratch_bytes, keys_in, keys_out, in, out, count, stream);
}

}  // namespace hotshape
