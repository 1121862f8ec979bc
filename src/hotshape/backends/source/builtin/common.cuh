#ifndef HOTSHAPE_CUB_COMMON
#define HOTSHAPE_CUB_COMMON
#include <cstdint>
#include <type_traits>

#include <cub/block/block_load.cuh>
#include <cub/block/block_store.cuh>
#include <cub/thread/thread_load.cuh>
#include <cuda_fp16.h>

namespace hotshape {

struct empty_type;  // the value type of keys alone

namespace detail {

template <class Value>
using cub_value = std::conditional_t<std::is_same_v<Value, empty_type>, cub::NullType, Value>;

template <class T> constexpr long long bytes_of = sizeof(T);
template <> inline constexpr long long bytes_of<empty_type> = 0;

__host__ __device__ constexpr bool is(const char *a, const char *b) { return *a == *b && (!*a || is(a + 1, b + 1)); }

// CUB would rescale nominal numbers by the type's size, and many of them would give one kernel.
template <class Config> struct exactly {
    static constexpr int BLOCK_THREADS = Config::block_size_x, ITEMS_PER_THREAD = Config::ipt;
};

template <class Config>
constexpr cub::CacheLoadModifier load_modifier =
    is(Config::load, "ldg") ? cub::LOAD_LDG : is(Config::load, "ca") ? cub::LOAD_CA : cub::LOAD_DEFAULT;

// Below the least size at which the winner was checked, CUB's own policy runs. Only calls that can be taken are compiled.
template <class Config, class Call, class... Arguments>
cudaError_t choose(int64_t count, long long item_bytes, Arguments &...arguments) {
    if constexpr (!Config::tuned) return Call::shipped(arguments...);
    else if constexpr (Config::least_bytes == 0) return Call::template tuned<Config>(arguments...);
    else if (count < Config::least_bytes / item_bytes) return Call::shipped(arguments...);
    else return Call::template tuned<Config>(arguments...);
}

}  // namespace detail
}  // namespace hotshape
#endif
