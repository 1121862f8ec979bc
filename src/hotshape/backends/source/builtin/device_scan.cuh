#include <cub/device/device_scan.cuh>

namespace hotshape {
namespace detail {

template <class Config, class Sum> struct scan_hub {
    using Delay = std::conditional_t<Config::delay_ns == 0, cub::detail::no_delay_constructor_t<Config::l2_write_ns>,
                                     cub::detail::fixed_delay_constructor_t<Config::delay_ns, Config::l2_write_ns>>;
    struct MaxPolicy : cub::ChainedPolicy<500, MaxPolicy, MaxPolicy> {
        using ScanPolicyT =
            cub::AgentScanPolicy<Config::block_size_x, Config::ipt, Sum, cub::BLOCK_LOAD_WARP_TRANSPOSE, cub::LOAD_DEFAULT,
                                 cub::BLOCK_STORE_WARP_TRANSPOSE, cub::BLOCK_SCAN_WARP_SCANS, exactly<Config>, Delay>;
    };
};

template <class T> struct scan_call {
    template <class Config>
    static cudaError_t tuned(void *scratch, size_t &scratch_bytes, T *in, T *out, uint32_t count, cudaStream_t stream) {
        using Plus = cuda::std::plus<>;
        using Sum = decltype(T() + T());
        using Dispatch = cub::DispatchScan<T *, T *, Plus, cub::NullType, uint32_t, Sum, cub::ForceInclusive::No, scan_hub<Config, Sum>>;
        return Dispatch::Dispatch(scratch, scratch_bytes, in, out, Plus{}, cub::NullType{}, count, stream);
    }

    static cudaError_t shipped(void *scratch, size_t &scratch_bytes, T *in, T *out, uint32_t count, cudaStream_t stream) {
        return cub::DeviceScan::InclusiveSum(scratch, scratch_bytes, in, out, count, stream);
    }
};

}  // namespace detail

// cub::DeviceScan::InclusiveSum.
template <class Config, class T>
cudaError_t device_scan(void *scratch, size_t &scratch_bytes, T *in, T *out, uint32_t count, cudaStream_t stream = 0) {
    return detail::choose<Config, detail::scan_call<T>>(count, sizeof(T), scratch, scratch_bytes, in, out, count, stream);
}

}  // namespace hotshape
