// The kernels of the CUDA dispatch key. Nearly all are the CPU's.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/library.h>

#include "host_views.h"

namespace simcuda {
using Names = std::set<std::string>;

// Their result, or its size, must reach the host.
inline const Names SYNCING = {
    "_local_scalar_dense", "_unique", "_unique2", "bincount", "equal", "masked_select", "nonzero",
    "repeat_interleave", "unique_consecutive", "unique_dim", "unique_dim_consecutive"};
inline const Names MAY_MIX_DEVICES = {"_ctc_loss", "_ctc_loss_backward", "_pack_padded_sequence", "is_set_to"};
inline const Names TOUCH_NO_ELEMENTS = {"is_set_to", "resize_", "set_"};

// A real kernel does not go back to the dispatcher for its scratch work, so none of the caller's keys stays on.
inline impl::LocalDispatchKeySet keys_inside_kernel() {
  auto keys = impl::tls_local_dispatch_key_set();
  keys.included_ = default_included_set;
  keys.excluded_ = default_excluded_set | autograd_dispatch_keyset_with_ADInplaceOrView;
  return keys;
}

// Hides a CPU kernel's calls and memory from the profiler, which would count each result twice.
struct Unprofiled {
  at::DisableRecordFunctionGuard no_calls;
  std::shared_ptr<ThreadLocalDebugInfo> outer = ThreadLocalDebugInfo::current();
  Unprofiled() { ThreadLocalDebugInfo::_forceCurrentDebugInfo(nullptr); }
  ~Unprofiled() { ThreadLocalDebugInfo::_forceCurrentDebugInfo(outer); }
};

inline void add_accesses(std::vector<Access>& accesses, const IValue& value, bool is_write) {
  if (value.isList())
    for (const IValue& each : value.toListRef()) add_accesses(accesses, each, is_write);
  if (!value.isTensor()) return;
  const Tensor& tensor = value.toTensor();
  if (!tensor.defined() || !tensor.is_cuda() || !tensor.numel()) return;
  auto first = static_cast<const char*>(tensor.const_data_ptr());
  if (auto block = block_at(first)) {
    int64_t size = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
    accesses.push_back({block->serial, first - block->data, first - block->data + size, is_write});
  }
}

inline std::vector<Access> accesses_of(const FunctionSchema& schema, ArrayRef<IValue> given, ArrayRef<IValue> results) {
  std::vector<Access> accesses;
  for (size_t i = 0; i < given.size(); i++) {
    const AliasInfo* alias = schema.arguments()[i].alias_info();
    bool is_only_viewed = alias && !alias->isWrite();
    if (!is_only_viewed) add_accesses(accesses, given[i], alias != nullptr);
  }
  for (size_t i = 0; i < results.size(); i++)
    if (!schema.returns()[i].alias_info()) add_accesses(accesses, results[i], true);
  return accesses;
}

inline void run_on_host(const OperatorHandle& op, torch::jit::Stack* stack) {
  const FunctionSchema& schema = op.schema();
  const std::string name = schema.name().substr(strlen("aten::"));
  const size_t first = stack->size() - schema.arguments().size();
  const std::vector<IValue> given(stack->begin() + first, stack->end());

  HostViews views;
  for (size_t i = 0; i < given.size(); i++) {
    (*stack)[first + i] = views.to_host(given[i]);
    const AliasInfo* alias = schema.arguments()[i].alias_info();
    if (alias && alias->isWrite() && given[i].isTensor() && given[i].toTensor().is_cpu()) views.other_device = kCPU;
  }
  DeviceGuard guard(views.device.value_or(current_device()));
  TORCH_CHECK(
      !views.other_device || MAY_MIX_DEVICES.count(name),
      "Expected all tensors to be on the same device, but found at least two devices, ",
      current_device(), " and ", *views.other_device, "! (", name, ")");

  std::string sync;
  if (SYNCING.count(name)) sync = name;
  else if (views.has_mask_index) sync = name + " by mask";
  else if (views.has_host_index) sync = name + " by host index";
  if (!sync.empty()) count_sync(sync);
  notify("op", name);
  {
    impl::ForceDispatchKeyGuard keys(keys_inside_kernel());
    Unprofiled unprofiled;
    op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
  }
  views.update_arguments();
  for (size_t i = first; i < stack->size(); i++) (*stack)[i] = views.to_device((*stack)[i]);
  {
    Unprofiled unprofiled;
    views = {};  // frees the CPU's results
  }

  std::vector<Access> accesses;
  if (state.is_logging && !TOUCH_NO_ELEMENTS.count(name))
    accesses = accesses_of(schema, given, ArrayRef<IValue>(*stack).slice(first));
  enqueue(name, current_stream(), accesses);
  if (!sync.empty()) host_waits(clock_of(current_stream()));
}

// CUDA's kernel takes integers too, and the CPU's does not.
inline void histc(const OperatorHandle& op, torch::jit::Stack* stack) {
  IValue& input = *(stack->end() - op.schema().arguments().size());
  ScalarType dtype = input.toTensor().scalar_type();
  if (isIntegralType(dtype, false)) input = input.toTensor().to(kDouble);
  run_on_host(op, stack);
  stack->back() = stack->back().toTensor().to(dtype);
}

inline void answer_no(const OperatorHandle& op, torch::jit::Stack* stack) {
  torch::jit::drop(*stack, op.schema().arguments().size());
  stack->emplace_back(false);
}

// Until the host has waited for the stream, the target keeps what it held.
inline void delay_copy(const Tensor& target, const Tensor& source, const Stream& stream) {
  Tensor values = target.new_empty(target.sizes()).copy_(source);
  Tensor destination = target.alias();
  std::lock_guard lock(state.mutex);
  state.delayed_copies.push_back({clock_of(stream), [=] {
    impl::ForceDispatchKeyGuard keys(keys_inside_kernel());
    destination.copy_(values);
  }});
}

inline Tensor& copy_(Tensor& target, const Tensor& source, bool non_blocking) {
  if (target.is_meta()) return target;
  TORCH_CHECK_NOT_IMPLEMENTED(!source.is_meta(), "Cannot copy out of meta tensor; no data!");
  Stream stream = current_stream(source.is_cuda() ? source.device() : target.device());
  Stream target_stream = target.is_cuda() ? current_stream(target.device()) : stream;
  // CUDA ignores non_blocking in a copy to host memory that is not pinned.
  bool is_async = non_blocking && (target.is_cuda() || is_pinned(target.storage().data()));
  bool syncs = target.numel() && target.is_cuda() != source.is_cuda() && !is_async;
  if (syncs) count_sync(target.is_cuda() ? "copy to device" : "copy to host");
  notify("op", "copy_");

  std::vector<Access> accesses;
  if (state.is_logging) {
    add_accesses(accesses, target, true);
    add_accesses(accesses, source, false);
  }
  // Between two devices, PyTorch makes each one's current stream wait for the other's.
  stream_waits(stream, clock_of(target_stream));
  enqueue("copy_", stream, accesses);
  stream_waits(target_stream, clock_of(stream));
  if (syncs) host_waits(clock_of(stream));

  HostViews views;
  impl::ForceDispatchKeyGuard keys(keys_inside_kernel());
  Tensor to = views.to_host(IValue(target)).toTensor(), from = views.to_host(IValue(source)).toTensor();
  if (state.is_busy && is_async && target.is_cpu()) delay_copy(to, from, stream);
  else to.copy_(from);
  return target;
}

inline Tensor empty(
    IntArrayRef size, std::optional<ScalarType> dtype, std::optional<Layout>, std::optional<Device> device,
    std::optional<bool>, std::optional<MemoryFormat> format) {
  DeviceGuard guard(with_index(device.value_or(current_device())));
  DispatchKeySet keys(DispatchKey::CUDA);
  return at::detail::empty_generic(size, device_allocator, keys, dtype_or_default(dtype), format);
}

inline Tensor empty_strided(
    IntArrayRef size, IntArrayRef stride, std::optional<ScalarType> dtype, std::optional<Layout>,
    std::optional<Device> device, std::optional<bool>) {
  DeviceGuard guard(with_index(device.value_or(current_device())));
  DispatchKeySet keys(DispatchKey::CUDA);
  return at::detail::empty_strided_generic(size, stride, device_allocator, keys, dtype_or_default(dtype));
}

inline void record_tensor_stream(Tensor& tensor, Stream stream) { record_stream(tensor.storage().data_ptr(), stream); }

// The two fused cells exist only for CUDA. Their last result is a workspace for a backward that is not used here.
using Bias = const std::optional<Tensor>&;

inline Tensor biased(const Tensor& gates, Bias bias) { return bias && bias->defined() ? gates.add(*bias) : gates; }

inline std::tuple<Tensor, Tensor, Tensor> lstm_cell(
    const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& cell, Bias input_bias, Bias hidden_bias) {
  auto gates = biased(input_gates, input_bias).add(biased(hidden_gates, hidden_bias)).chunk(4, 1);
  Tensor next = gates[1].sigmoid().mul(cell).add(gates[0].sigmoid().mul(gates[2].tanh()));
  return {gates[3].sigmoid().mul(next.tanh()), next, cell.new_empty({0})};
}

inline std::tuple<Tensor, Tensor> gru_cell(
    const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& hidden, Bias input_bias, Bias hidden_bias) {
  auto from_input = biased(input_gates, input_bias).chunk(3, 1);
  auto from_hidden = biased(hidden_gates, hidden_bias).chunk(3, 1);
  Tensor reset = from_input[0].add(from_hidden[0]).sigmoid(), update = from_input[1].add(from_hidden[1]).sigmoid();
  Tensor candidate = from_input[2].add(reset.mul(from_hidden[2])).tanh();
  return {candidate.add(update.mul(hidden.sub(candidate))), hidden.new_empty({0})};
}

// The registrations last as long as the process.
inline torch::Library& new_library(DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
}

inline void register_kernels() {
  auto& library = new_library(DispatchKey::CUDA);
  library.impl("empty.memory_format", empty).impl("empty_strided", empty_strided);
  library.impl("copy_", copy_).impl("record_stream", record_tensor_stream);
  library.impl("histc", torch::CppFunction::makeFromBoxedFunction<&histc>());
  for (std::string name : {"_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"})
    for (const char* overload : {"", ".Tensor"})
      library.impl((name + overload).c_str(), torch::CppFunction::makeFromBoxedFunction<&answer_no>());
  for (auto* each : {&library, &new_library(DispatchKey::AutogradCUDA)})
    each->impl("_thnn_fused_lstm_cell", lstm_cell).impl("_thnn_fused_gru_cell", gru_cell);

  // These have one kernel for all devices, which would look for cuDNN.
  const Names choose_a_backend = {"aten::convolution", "aten::convolution_backward"};
  for (const auto& name : Dispatcher::singleton().getAllOpNames()) {
    auto op = Dispatcher::singleton().findOp(name);
    if (!name.name.starts_with("aten::") || !op->hasSchema()) continue;
    if (op->hasKernelForDispatchKey(DispatchKey::CUDA)) continue;
    if (op->hasKernelForDispatchKey(DispatchKey::CPU) || choose_a_backend.count(toString(name)))
      library.impl(toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
  }
}

}  // namespace simcuda
