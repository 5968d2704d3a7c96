// What PyTorch and the Python package call. The rest is in headers, so that PyTorch's own are compiled only once.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/detail/CUDAHooksInterface.h>

#include "kernels.h"

namespace at {
struct CUDAHooks final : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool hasCUDA() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return simcuda::DEVICES; }
  int getNumGPUs() const override { return simcuda::DEVICES; }
  DeviceIndex getCurrentDevice() const override { return simcuda::current_index; }
  DeviceIndex current_device() const override { return simcuda::current_index; }
  Allocator* getCUDADeviceAllocator() const override { return simcuda::device_allocator; }
  Allocator* getPinnedMemoryAllocator() const override { return simcuda::pinned_allocator; }
  bool isPinnedPtr(const void* data) const override { return simcuda::is_pinned(data); }
  Device getDeviceFromPtr(void* data) const override {
    auto block = simcuda::block_at(data);
    return block ? block->stream.device() : simcuda::current_device();
  }
  const Generator& getDefaultGenerator(DeviceIndex) const override { return detail::getDefaultCPUGenerator(); }
  Generator getNewGenerator(DeviceIndex) const override { return detail::createCPUGenerator(); }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
}  // namespace at

using namespace simcuda;

extern "C" {
void start() {
  new impl::DeviceGuardImplRegistrar(kCUDA, new Guard);
  SetAllocator(kCUDA, device_allocator);
  register_kernels();
  at::globalContext().lazyInitDevice(kCUDA);  // or else no pointer counts as pinned
}

int device_count() { return DEVICES; }
int get_device() { return current_index; }
void set_device(int index) { current_index = index; }

void set_listener(void (*listener)(const char*, const char*)) { state.listener = listener; }
int is_capturing() { return state.is_capturing; }
void set_capturing(int is_on) { state.is_capturing = is_on; }

void set_busy(int is_on) {
  state.is_busy = is_on;
  finish_delayed_copies();
}

void start_log() {
  std::lock_guard lock(state.mutex);
  state.log.clear();
  state.is_logging = true;
}

const char* stop_log() {
  std::lock_guard lock(state.mutex);
  state.is_logging = false;
  return state.log.c_str();
}

size_t live_bytes() { return memory.live_bytes; }
size_t peak_bytes() { return memory.peak_bytes; }
void reset_peak_bytes() { memory.peak_bytes = memory.live_bytes; }
}
