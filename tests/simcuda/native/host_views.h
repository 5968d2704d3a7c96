// Shows one operator's device arguments to a CPU kernel, and brings its results back to the device.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/CPUAllocator.h>

#include "memory.h"

namespace simcuda {
using at::Tensor;

// The CPU tensors that it makes lie on the same memory as the device tensors that they stand for.
class HostViews {
 public:
  std::optional<Device> device;        // of the first argument that names one
  std::optional<Device> other_device;  // of an argument that lies elsewhere
  bool has_host_index = false, has_mask_index = false;

  IValue to_host(const IValue& value) {
    if (value.isDevice() && value.toDevice().is_cuda()) {
      device = with_index(value.toDevice());
      return Device(kCPU);
    }
    if (value.isStorage() && value.toStorage().device().is_cuda()) return to_host(value.toStorage());
    if (value.isTensorList() || value.isOptionalTensorList()) {
      auto list = value.toList().copy();
      for (size_t i = 0; i < list.size(); i++) {
        IValue each = list.get(i);
        bool is_index = value.isOptionalTensorList() && each.isTensor() && each.toTensor().defined();
        if (is_index && each.toTensor().is_cpu()) {
          has_host_index = true;
          continue;
        }
        has_mask_index |= is_index && each.toTensor().scalar_type() == kBool;
        list.set(i, to_host(each));
      }
      return list;
    }
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    const Tensor& tensor = value.toTensor();
    if (!tensor.is_cuda()) {
      if (tensor.dim() > 0) other_device = tensor.device();
      return value;
    }
    if (!device) device = tensor.device();
    if (device != tensor.device()) other_device = tensor.device();
    for (auto& [ours, host] : tensors_)
      if (ours.is_same(tensor)) return host;
    return tensors_.emplace_back(tensor, like(tensor, to_host(tensor.storage()), DispatchKey::CPU)).second;
  }

  IValue to_device(const IValue& value) {
    if (value.isTensorList()) {
      auto list = value.toList().copy();
      for (size_t i = 0; i < list.size(); i++) list.set(i, to_device(list.get(i)));
      return list;
    }
    if (!value.isTensor() || !value.toTensor().defined() || !value.toTensor().is_cpu()) return value;
    const Tensor& tensor = value.toTensor();
    bool is_dense = tensor.layout() == kStrided && !tensor.is_nested();
    TORCH_CHECK_NOT_IMPLEMENTED(is_dense, "the stand-in CUDA device lacks sparse and nested tensors");
    for (auto& [ours, host] : tensors_)
      if (host.is_same(tensor)) return ours;
    if (tensor._is_zerotensor()) return zeros_like(tensor);  // it has no memory to bring back
    for (auto& [ours, host] : tensors_)
      if (host.is_alias_of(tensor)) return view_like(tensor, ours);
    return like(tensor, to_device(tensor.storage()), DispatchKey::CUDA);
  }

  // Follows what resize_, set_ and out= did to the storages and shapes of the arguments.
  void update_arguments() {
    for (auto& [ours, host] : storages_) {
      if (host.data() == ours.data() && host.nbytes() == ours.nbytes()) continue;
      DataPtr grown = device_allocator->allocate(host.nbytes());
      if (host.nbytes()) memcpy(grown.get(), host.data(), host.nbytes());
      ours.set_data_ptr_noswap(std::move(grown));
      ours.set_nbytes(host.nbytes());
    }
    for (auto& [ours, host] : tensors_) {
      TensorImpl* impl = ours.unsafeGetTensorImpl();
      Storage storage = to_device(host.storage());
      if (!storage.is_alias_of(ours.storage())) impl->set_storage_keep_dtype(storage);
      bool has_moved = ours.storage_offset() != host.storage_offset();
      if (has_moved || ours.sizes() != host.sizes() || ours.strides() != host.strides())
        impl->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
    }
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> tensors_;  // on the device, on the host
  std::vector<std::pair<Storage, Storage>> storages_;

  Storage to_host(const Storage& storage) {
    for (auto& [ours, host] : storages_)
      if (ours.is_alias_of(storage)) return host;
    DataPtr data(storage.mutable_data(), Device(kCPU));
    Storage host(Storage::use_byte_size_t(), storage.nbytes(), std::move(data), GetCPUAllocator(), storage.resizable());
    return storages_.emplace_back(storage, host).second;
  }

  Storage to_device(const Storage& storage) {
    for (auto& [ours, host] : storages_)
      if (host.is_alias_of(storage)) return ours;
    Storage ours(Storage::use_byte_size_t(), storage.nbytes(), device_allocator, true);
    if (storage.nbytes()) memcpy(ours.mutable_data(), storage.data(), storage.nbytes());
    return storages_.emplace_back(ours, storage).first;
  }

  static Tensor with_layout_of(const Tensor& model, Tensor tensor) {
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
    tensor._set_conj(model.is_conj());
    tensor._set_neg(model.is_neg());
    return tensor;
  }

  static Tensor like(const Tensor& model, Storage storage, DispatchKey key) {
    auto tensor = at::detail::make_tensor<TensorImpl>(std::move(storage), DispatchKeySet(key), model.dtype());
    return with_layout_of(model, tensor);
  }

  // It takes the keys of its base, since a view is an inference tensor only if its base is one.
  static Tensor view_like(const Tensor& model, const Tensor& base) {
    auto view = at::detail::make_tensor<TensorImpl>(
        TensorImpl::VIEW, Storage(base.storage()), base.key_set(), model.dtype());
    return with_layout_of(model, view);
  }

  static Tensor zeros_like(const Tensor& model) {
    Tensor zeros = at::detail::empty_generic(
        model.sizes(), device_allocator, DispatchKeySet(DispatchKey::CUDA), model.scalar_type(), {});
    if (zeros.nbytes()) memset(zeros.mutable_data_ptr(), 0, zeros.nbytes());
    return zeros;
  }
};

}  // namespace simcuda
