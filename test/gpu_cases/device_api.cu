// DEVICE_API names the table that this compilation defines.
#include "device_api.h"
#include "gpu.h"

#include <ucp/api/device/ucp_device_impl.h>
#include <ucp/api/device/ucp_host.h>

// A library that lacks these still runs the other cases.
#pragma weak ucp_device_counter_init
#pragma weak ucp_device_get_mem_list_length

extern "C" uint64_t read_on_host(ucp_worker_h, const ucp_device_counter_params_t*,
                                 void*) asm("ucp_device_counter_read") __attribute__((weak));

namespace {

#ifdef WEFT_UCP_API_DEVICE_UCP_DEVICE_IMPL_H
constexpr bool is_wefts = true;
#else
constexpr bool is_wefts = false;
#endif

enum : unsigned { gap, data_index, counter_index, remote_length };
constexpr size_t margin = 64;

ucp_device_local_mem_list_h local;
ucp_device_remote_mem_list_h remote;
bool has_launched_a_grid; ///< From then on, every kernel is told that its launch is cooperative.
__device__ int has_failed;

void require(cudaError_t result)
{
    if (result != cudaSuccess) {
        gpu_failed("a kernel of the device-side API", cudaGetErrorName(result));
    }
}

/// Waits for the kernel, and says whether it has set has_failed.
bool has_succeeded()
{
    const int no = 0;
    int failed = 0;
    require(cudaGetLastError());
    require(cudaMemcpyFromSymbol(&failed, has_failed, sizeof failed));
    require(cudaMemcpyToSymbol(has_failed, &no, sizeof no));
    return failed == 0;
}

__device__ void expect(bool condition)
{
    if (!condition) {
        has_failed = 1;
    }
}

template <ucs_device_level_t level>
__global__ void put_shares(ucp_device_local_mem_list_h from, ucp_device_remote_mem_list_h to,
                           put_shape put, unsigned groups)
{
    const unsigned in_block = threadIdx.x + threadIdx.y * blockDim.x;
    const unsigned within = level == UCS_DEVICE_LEVEL_THREAD ? in_block
                            : level == UCS_DEVICE_LEVEL_WARP ? in_block / 32
                                                             : 0;
    const size_t group =
        level == UCS_DEVICE_LEVEL_GRID ? 0 : blockIdx.x * (groups / gridDim.x) + within;
    const size_t begin = put.length * group / groups;
    const size_t length = put.length * (group + 1) / groups - begin;
    ucp_device_request_t request;
    expect(ucp_device_put<level>(from, 0, put.from + begin, to, data_index, put.to + begin, length,
                                 group, group % 2 * UCP_DEVICE_FLAG_NODELAY, nullptr) == UCS_OK);
    expect(ucp_device_counter_inc<level>(1, to, counter_index, 0, group, 0, &request) == UCS_OK);
    expect(ucp_device_progress_req<level>(&request) == UCS_OK);

    void* mapped = nullptr;
    expect(ucp_device_get_ptr(to, data_index, &mapped) == UCS_OK);
    const char* source = static_cast<const char*>(from->mem_elements[0].addr);
    expect(length == 0 || static_cast<char*>(mapped)[put.to + begin] == source[put.from + begin]);
}

__global__ void misuse(ucp_device_local_mem_list_h from, ucp_device_remote_mem_list_h to,
                       bool tries_the_grid)
{
    void* mapped = nullptr;
    ucp_device_request_t request;
    expect(ucp_device_put(from, 0, 0, to, gap, 0, 8, 0, 0, &request) < 0);
    expect(ucp_device_progress_req(&request) < 0);
    expect(ucp_device_counter_inc(1, to, gap, 0, 0, 0, nullptr) < 0);
    expect(ucp_device_get_ptr(to, gap, &mapped) < 0);
    if (is_wefts) {
        expect(ucp_device_put(from, 1, 0, to, data_index, 0, 8, 0, 0, nullptr) < 0);
        expect(ucp_device_counter_inc(1, to, remote_length, 0, 0, 0, nullptr) < 0);
        expect(ucp_device_counter_inc(1, to, counter_index, 4, 0, 0, nullptr) < 0);
    }
    if (is_wefts && tries_the_grid) {
        expect(ucp_device_counter_inc<UCS_DEVICE_LEVEL_GRID>(1, to, counter_index, 0, 0, 0,
                                                             nullptr) == UCS_ERR_UNSUPPORTED);
    }
}

__device__ char pattern_byte(int seed, size_t offset)
{
    return static_cast<char>(PATTERN_WORD(seed, offset / 8) >> offset % 8 * 8);
}

/// It compares from the end, where a put that its counter had overtaken would still be writing.
__global__ void await_and_compare(put_shape put, unsigned groups, const char* base, void* counter,
                                  int source, int blank)
{
    constexpr long long patience = 4'000'000'000; // Two or three seconds.
    for (const long long begun = clock64();
         ucp_device_counter_read(counter) < groups && clock64() - begun < patience;) {
    }
    for (size_t back = threadIdx.x; back < put.length + 2 * margin; back += blockDim.x) {
        const size_t at = put.to + put.length + margin - 1 - back;
        expect(base[at] == (at - put.to < put.length ? pattern_byte(source, at - put.to + put.from)
                                                     : pattern_byte(blank, at)));
    }
    expect(ucp_device_counter_read<UCS_DEVICE_LEVEL_BLOCK>(counter) == groups);
    __syncthreads();
    ucp_device_counter_write(counter, 0);
}

ucs_status_t open_lists(ucp_worker_h worker, ucp_ep_h ep, ucp_mem_h source, char* base,
                        device_place data, device_place counter)
{
    ucp_device_mem_list_elem_t elements[remote_length] = {};
    ucp_device_mem_list_params_t params = {
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS | UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE |
            UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS | UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER,
        sizeof elements[0], remote_length, worker, elements};
    const uint64_t fields = UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP |
                            UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY |
                            UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR;
    elements[data_index] = {fields, nullptr, nullptr, 0, data.address, data.rkey, ep};
    elements[counter_index] = {fields, nullptr, nullptr, 0, counter.address, counter.rkey, ep};
    ucs_status_t status;
    while ((status = ucp_device_remote_mem_list_create(&params, &remote)) ==
           UCS_ERR_NOT_CONNECTED) {
        ucp_worker_progress(worker);
    }
    if (status != UCS_OK || ucp_device_get_mem_list_length(remote) != remote_length) {
        return status != UCS_OK ? status : UCS_ERR_OUT_OF_RANGE;
    }
    elements[0].field_mask =
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH | UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR;
    elements[0].memh = source;
    elements[0].local_addr = base;
    params.num_elements = 1;
    return ucp_device_local_mem_list_create(&params, &local);
}

double run_put(const put_shape* put)
{
    const auto kernel = put->level == BY_THREADS  ? put_shares<UCS_DEVICE_LEVEL_THREAD>
                        : put->level == BY_WARPS  ? put_shares<UCS_DEVICE_LEVEL_WARP>
                        : put->level == BY_BLOCKS ? put_shares<UCS_DEVICE_LEVEL_BLOCK>
                                                  : put_shares<UCS_DEVICE_LEVEL_GRID>;
    const dim3 block(put->width, put->height);
    unsigned groups = count_groups(put);
    void* arguments[] = {&local, &remote, const_cast<put_shape*>(put), &groups};
    cudaEvent_t marks[2];
    require(cudaEventCreate(&marks[0]));
    require(cudaEventCreate(&marks[1]));
    require(cudaEventRecord(marks[0]));
    require(put->level == BY_THE_GRID
                ? cudaLaunchCooperativeKernel(kernel, put->blocks, block, arguments)
                : cudaLaunchKernel(kernel, put->blocks, block, arguments));
    require(cudaEventRecord(marks[1]));
    has_launched_a_grid |= put->level == BY_THE_GRID;
    const bool is_right = has_succeeded();
    float ms = 0;
    require(cudaEventElapsedTime(&ms, marks[0], marks[1]));
    require(cudaEventDestroy(marks[0]));
    require(cudaEventDestroy(marks[1]));
    return is_right ? ms / 1e3 : -1;
}

bool refuses()
{
    misuse<<<2, 1>>>(local, remote, !has_launched_a_grid);
    return has_succeeded();
}

void close_lists()
{
    ucp_device_mem_list_release(local);
    ucp_device_mem_list_release(remote);
}

constexpr ucp_device_counter_params_t no_hints{};

ucs_status_t init_counter(ucp_worker_h worker, void* counter)
{
    return ucp_device_counter_init != nullptr ? ucp_device_counter_init(worker, &no_hints, counter)
                                              : UCS_ERR_NOT_IMPLEMENTED;
}

uint64_t read_counter(ucp_worker_h worker, void* counter)
{
    return read_on_host(worker, &no_hints, counter);
}

void watch(const put_shape* put, const char* base, void* counter, int source, int blank)
{
    await_and_compare<<<1, 1024>>>(*put, count_groups(put), base, counter, source, blank);
}

} // namespace

const device_api DEVICE_API = {is_wefts,     open_lists,   run_put, refuses,      close_lists,
                               init_counter, read_counter, watch,   has_succeeded};
