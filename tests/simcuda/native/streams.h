// Devices, streams and events. Every kernel runs at once, but vector clocks keep the order that a GPU would promise.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/StringUtil.h>

#include <functional>
#include <map>
#include <mutex>

namespace simcuda {
using namespace c10;

constexpr int DEVICES = 2;
constexpr int POOLED_STREAMS = 32;  // as in PyTorch, which hands them out in turn

inline thread_local DeviceIndex current_index = 0;
inline thread_local StreamId current_stream_ids[DEVICES] = {};

inline Device current_device() { return Device(kCUDA, current_index); }

inline Device with_index(Device device) {
  TORCH_CHECK(device.index() < DEVICES, "CUDA error: invalid device ordinal");
  return device.has_index() ? device : current_device();
}

inline Stream current_stream(Device device = current_device()) {
  device = with_index(device);
  return Stream(Stream::UNSAFE, device, current_stream_ids[device.index()]);
}

using StreamKey = std::pair<int, StreamId>;
// For each stream, how many of its operations are known to have finished.
using Clock = std::map<StreamKey, int64_t>;

inline StreamKey key_of(const Stream& stream) { return {stream.device_index(), stream.id()}; }

inline void merge(Clock& into, const Clock& other) {
  for (auto& [stream, count] : other) into[stream] = std::max(into[stream], count);
}

struct DelayedCopy {
  Clock due;
  std::function<void()> finish;
};

struct State {
  std::recursive_mutex mutex;
  std::map<StreamKey, Clock> clocks;
  Clock host;
  std::vector<DelayedCopy> delayed_copies;
  std::string log;  // JSON, one operation a line
  std::atomic<bool> is_logging = false, is_capturing = false, is_busy = false;
  std::atomic<void (*)(const char* kind, const char* name)> listener = nullptr;
};
// Never destroyed, since tensors are still freed while the process exits.
inline State& state = *new State;

inline void notify(const char* kind, const std::string& name) {
  if (auto listener = state.listener.load()) listener(kind, name.c_str());
}

inline void refuse_in_capture(const std::string& name) {
  TORCH_CHECK(!state.is_capturing, "CUDA error: operation not permitted when stream is capturing (", name, ")");
}

inline void count_sync(const std::string& name) {
  notify("sync", name);
  refuse_in_capture(name);
}

// Work that is launched now follows whatever the host has already waited for.
inline Clock clock_of(const Stream& stream) {
  std::lock_guard lock(state.mutex);
  Clock clock = state.clocks[key_of(stream)];
  merge(clock, state.host);
  return clock;
}

inline void stream_waits(const Stream& stream, const Clock& clock) {
  std::lock_guard lock(state.mutex);
  merge(state.clocks[key_of(stream)], clock);
}

inline bool host_has_seen(const Clock& clock) {
  std::lock_guard lock(state.mutex);
  return std::all_of(clock.begin(), clock.end(), [](auto& each) { return state.host[each.first] >= each.second; });
}

inline void finish_delayed_copies() {
  std::vector<DelayedCopy> all;  // outlives the lock, since freeing a tensor can take the GIL
  std::lock_guard lock(state.mutex);
  all.swap(state.delayed_copies);
  for (auto& copy : all) {
    if (!state.is_busy || host_has_seen(copy.due)) copy.finish();
    else state.delayed_copies.push_back(copy);
  }
}

inline void host_waits(const Clock& clock) {
  {
    std::lock_guard lock(state.mutex);
    merge(state.host, clock);
  }
  finish_delayed_copies();
}

// A query that says "finished" orders later work just as a wait does.
inline bool host_queries(const Clock& clock) {
  if (state.is_busy) return host_has_seen(clock);
  host_waits(clock);
  return true;
}

struct Access {
  int64_t block, start, stop;
  bool is_write;
};

// Puts one operation on a stream.
inline void enqueue(const std::string& name, const Stream& stream, const std::vector<Access>& accesses = {}) {
  std::lock_guard lock(state.mutex);
  auto key = key_of(stream);
  Clock& clock = state.clocks[key];
  merge(clock, state.host);
  clock[key]++;
  if (!state.is_logging) return;
  std::vector<std::string> counts, ranges;
  for (auto& [other, count] : clock) counts.push_back(str("[", other.first, ",", other.second, ",", count, "]"));
  for (auto& each : accesses)
    ranges.push_back(str("[", each.block, ",", each.start, ",", each.stop, ",", each.is_write ? "true]" : "false]"));
  state.log += str("[\"", name, "\",", key.first, ",", key.second, ",[", Join(",", counts), "],[");
  state.log += Join(",", ranges) + "]]\n";
}

void record_stream(const DataPtr& data, const Stream& stream);

// An event is the clock of its stream when it was last recorded.
struct Guard final : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return DEVICES; }
  Device getDevice() const override { return current_device(); }
  void setDevice(Device device) const override { current_index = with_index(device).index(); }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) current_index = device.index();
  }
  Device exchangeDevice(Device device) const override {
    Device old = current_device();
    setDevice(device);
    return old;
  }
  void synchronizeDevice(const DeviceIndex index) const override {
    count_sync("synchronize");
    Clock all;
    for (StreamId id = 0; id <= POOLED_STREAMS; id++)
      merge(all, clock_of(Stream(Stream::UNSAFE, with_index(Device(kCUDA, index)), id)));
    host_waits(all);
  }

  Stream getStream(Device device) const override { return current_stream(device); }
  Stream getDefaultStream(Device device) const override { return Stream(Stream::DEFAULT, with_index(device)); }
  Stream getStreamFromGlobalPool(Device device, bool) const override { return getNewStream(device, 0); }
  Stream getNewStream(Device device, int) const override {
    static std::atomic<int> made = 0;
    return Stream(Stream::UNSAFE, with_index(device), 1 + made++ % POOLED_STREAMS);
  }
  Stream exchangeStream(Stream stream) const override {
    Stream old = current_stream(stream.device());
    current_stream_ids[old.device_index()] = stream.id();
    return old;
  }
  bool queryStream(const Stream& stream) const override {
    refuse_in_capture("Stream.query");
    return host_queries(clock_of(stream));
  }
  void synchronizeStream(const Stream& stream) const override {
    count_sync("Stream.synchronize");
    host_waits(clock_of(stream));
  }
  // No `override`, since older versions of PyTorch lack it.
  bool isStreamCapturing(const Stream&) const { return state.is_capturing; }
  void recordDataPtrOnStream(const DataPtr& data, const Stream& stream) const override { record_stream(data, stream); }

  void record(void** event, const Stream& stream, const DeviceIndex, const EventFlag) const override {
    if (!*event) *event = new Clock;
    *static_cast<Clock*>(*event) = clock_of(stream);
  }
  void block(void* event, const Stream& stream) const override {
    if (event) stream_waits(stream, *static_cast<Clock*>(event));
  }
  bool queryEvent(void* event) const override {
    refuse_in_capture("Event.query");
    return !event || host_queries(*static_cast<Clock*>(event));
  }
  void synchronizeEvent(void* event) const override {
    count_sync("Event.synchronize");
    if (event) host_waits(*static_cast<Clock*>(event));
  }
  void destroyEvent(void* event, const DeviceIndex) const noexcept override { delete static_cast<Clock*>(event); }
  double elapsedTime(void*, void*, const DeviceIndex) const override { return 0; }
};

}  // namespace simcuda
