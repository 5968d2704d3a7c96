// The allocators of device memory and of pinned memory. Both give host memory.
#pragma once

#include <c10/core/Allocator.h>

#include <cstring>
#include <set>

#include "streams.h"

namespace simcuda {

constexpr size_t ALIGNMENT = 512;
constexpr size_t MAX_CACHED_BYTES = 1 << 28;

struct Block {
  int64_t serial;  // differs at each allocation, though the address may not
  char* data;
  size_t size;
  Stream stream;
};

struct Memory {
  std::map<const char*, Block> live;
  std::map<std::pair<StreamKey, size_t>, std::vector<char*>> cached;
  std::map<const char*, size_t> pinned;
  size_t live_bytes = 0, peak_bytes = 0, cached_bytes = 0;
  int64_t allocations = 0;
};
inline Memory& memory = *new Memory;  // guarded by state.mutex

// By address, since a storage can be built on a pointer into another's block.
inline std::optional<Block> block_at(const void* pointer) {
  std::lock_guard lock(state.mutex);
  auto address = static_cast<const char*>(pointer);
  auto after = memory.live.upper_bound(address);
  if (after == memory.live.begin()) return {};
  const Block& block = std::prev(after)->second;
  return address < block.data + block.size ? std::optional(block) : std::nullopt;
}

inline void record_stream(const DataPtr& data, const Stream& stream) {
  notify("op", "record_stream");
  if (auto block = block_at(data.get())) enqueue("record_stream", stream, {{block->serial, 0, 0, false}});
}

// Hands a freed block, with its contents, to the next request of its size on its stream, as PyTorch's allocator does.
struct CachingAllocator final : Allocator {
  DataPtr allocate(size_t size) override {
    if (!size) return DataPtr(nullptr, current_device());
    size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    std::lock_guard lock(state.mutex);
    auto& spare = memory.cached[{key_of(current_stream()), size}];
    char* data = spare.empty() ? static_cast<char*>(aligned_alloc(ALIGNMENT, size)) : spare.back();
    TORCH_CHECK_WITH(OutOfMemoryError, data, "CUDA out of memory");
    if (!spare.empty()) {
      spare.pop_back();
      memory.cached_bytes -= size;
    }
    memory.live.emplace(data, Block{++memory.allocations, data, size, current_stream()});
    memory.live_bytes += size;
    memory.peak_bytes = std::max(memory.peak_bytes, memory.live_bytes);
    reportMemoryUsageToProfiler(data, size, memory.live_bytes, memory.live_bytes, current_device());
    return DataPtr(data, data, release, current_device());
  }

  static void release(void* data) {
    std::lock_guard lock(state.mutex);
    Block block = memory.live.extract(static_cast<char*>(data)).mapped();
    // The block's own stream may fill it again at once, so freeing counts as a write there.
    if (state.is_logging) enqueue("free", block.stream, {{block.serial, 0, int64_t(block.size), true}});
    memory.live_bytes -= block.size;
    reportMemoryUsageToProfiler(data, -block.size, memory.live_bytes, memory.live_bytes, block.stream.device());
    if (memory.cached_bytes > MAX_CACHED_BYTES) return free(data);
    memory.cached[{key_of(block.stream), block.size}].push_back(block.data);
    memory.cached_bytes += block.size;
  }

  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
};

struct PinnedAllocator final : Allocator {
  DataPtr allocate(size_t size) override {
    if (!size) return DataPtr(nullptr, Device(kCPU));
    auto data = static_cast<char*>(aligned_alloc(ALIGNMENT, (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT));
    TORCH_CHECK_WITH(OutOfMemoryError, data, "out of pinned memory");
    memset(data, 0xFF, size);  // NaN or -1, so that a read before a copy has arrived shows
    std::lock_guard lock(state.mutex);
    memory.pinned[data] = size;
    return DataPtr(data, data, release, Device(kCPU));
  }

  static void release(void* data) {
    std::lock_guard lock(state.mutex);
    memory.pinned.erase(static_cast<char*>(data));
    free(data);
  }

  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
};

inline bool is_pinned(const void* pointer) {
  std::lock_guard lock(state.mutex);
  auto address = static_cast<const char*>(pointer);
  auto after = memory.pinned.upper_bound(address);
  return after != memory.pinned.begin() && address < std::prev(after)->first + std::prev(after)->second;
}

inline Allocator* const device_allocator = new CachingAllocator;
inline Allocator* const pinned_allocator = new PinnedAllocator;

}  // namespace simcuda
