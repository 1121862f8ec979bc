#include <cub/device/device_merge.cuh>

namespace hotshape {
namespace detail {

template <class Config> struct merge_hub {
    static constexpr auto store =
        is(Config::store, "vectorize") ? cub::BLOCK_STORE_VECTORIZE : cub::BLOCK_STORE_WARP_TRANSPOSE;
    struct max_policy : cub::ChainedPolicy<500, max_policy, max_policy> {
        // The agent loads by itself; a load algorithm would only take up shared memory.
        using merge_policy = cub::detail::merge::agent_policy_t<Config::block_size_x, Config::ipt, cub::BLOCK_LOAD_DIRECT,
                                                                load_modifier<Config>, store>;
    };
};

template <class Key, class V> struct merge_call {
    using Less = cuda::std::less<>;

    template <class Config, class... Arguments>
    static cudaError_t tuned(cudaStream_t stream, void *scratch, size_t &scratch_bytes, Arguments... arguments) {
        using Dispatch = cub::detail::merge::dispatch_t<Key *, V *, Key *, V *, Key *, V *, int64_t, Less, merge_hub<Config>>;
        return Dispatch::dispatch(scratch, scratch_bytes, arguments..., Less{}, stream);
    }

    static cudaError_t shipped(cudaStream_t stream, void *scratch, size_t &scratch_bytes, Key *keys1, V *values1, int64_t count1,
                               Key *keys2, V *values2, int64_t count2, Key *keys_out, V *values_out) {
        if constexpr (std::is_same_v<V, cub::NullType>)
            return cub::DeviceMerge::MergeKeys(scratch, scratch_bytes, keys1, count1, keys2, count2, keys_out, Less{}, stream);
        else
            return cub::DeviceMerge::MergePairs(scratch, scratch_bytes, keys1, values1, count1, keys2, values2, count2, keys_out,
                                                values_out, Less{}, stream);
    }
};

}  // namespace detail

// cub::DeviceMerge::MergePairs, or MergeKeys for null values of empty_type.
template <class Config, class Key, class Value>
cudaError_t device_merge(void *scratch, size_t &scratch_bytes, Key *keys1, Value *values1, int64_t count1, Key *keys2,
                         Value *values2, int64_t count2, Key *keys_out, Value *values_out, cudaStream_t stream = 0) {
    using V = detail::cub_value<Value>;
    V *first = (V *)values1, *second = (V *)values2, *out = (V *)values_out;
    return detail::choose<Config, detail::merge_call<Key, V>>(count1 + count2, sizeof(Key) + detail::bytes_of<Value>, stream, scratch,
                                                              scratch_bytes, keys1, first, count1, keys2, second, count2, keys_out, out);
}

}  // namespace hotshape
