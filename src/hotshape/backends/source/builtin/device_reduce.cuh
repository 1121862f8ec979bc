#include <cub/device/device_reduce.cuh>

namespace hotshape {
namespace detail {

template <class Config, class Sum> struct reduce_hub {
    struct MaxPolicy : cub::ChainedPolicy<500, MaxPolicy, MaxPolicy> {
        using ReducePolicy = cub::AgentReducePolicy<Config::block_size_x, Config::ipt, Sum, Config::vector,
                                                    cub::BLOCK_REDUCE_WARP_REDUCTIONS, load_modifier<Config>, exactly<Config>>;
        using SingleTilePolicy = ReducePolicy;
        using SegmentedReducePolicy = ReducePolicy;
    };
};

template <class T, class Sum> struct reduce_call {
    template <class Config>
    static cudaError_t tuned(void *scratch, size_t &scratch_bytes, T *in, Sum *out, uint32_t count, cudaStream_t stream) {
        using Plus = cuda::std::plus<>;
        using Dispatch = cub::DispatchReduce<T *, Sum *, uint32_t, Plus, Sum, Sum, cuda::std::__identity, reduce_hub<Config, Sum>>;
        return Dispatch::Dispatch(scratch, scratch_bytes, in, out, count, Plus{}, Sum{}, stream);
    }

    static cudaError_t shipped(void *scratch, size_t &scratch_bytes, T *in, Sum *out, uint32_t count, cudaStream_t stream) {
        return cub::DeviceReduce::Sum(scratch, scratch_bytes, in, out, count, stream);
    }
};

}  // namespace detail

// cub::DeviceReduce::Sum. Integers shorter than int add up to an int.
template <class Config, class T>
cudaError_t device_reduce(void *scratch, size_t &scratch_bytes, T *in, decltype(T() + T()) *out, uint32_t count,
                          cudaStream_t stream = 0) {
    using Call = detail::reduce_call<T, decltype(T() + T())>;
    return detail::choose<Config, Call>(count, sizeof(T), scratch, scratch_bytes, in, out, count, stream);
}

}  // namespace hotshape
