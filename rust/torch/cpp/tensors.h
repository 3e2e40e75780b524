// What tch cannot say about a tensor, or says only by panicking.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ScalarOps.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>

#include "common.h"

namespace torchscope {

inline c10::IntArrayRef array(Sizes sizes) { return {sizes.data(), sizes.size()}; }

inline size_t element_size(int8_t dtype) { return c10::elementSize(c10::ScalarType(dtype)); }

inline std::unique_ptr<RawTensor> empty(Sizes sizes, int8_t dtype, int8_t index) {
  auto type = c10::ScalarType(dtype);
  return own<RawTensor>(index < 0 ? RawTensor(at::detail::empty_cpu(array(sizes), type))
                                  : at::empty(array(sizes), at::dtype(type).device(device(index))));
}

// The tensor takes a block of the CPU allocator's. That is the last step, so an exception leaves it with the caller.
inline std::unique_ptr<RawTensor> adopt(uint8_t* data, size_t bytes, Sizes sizes, Sizes strides, int8_t dtype) {
  auto* allocator = c10::GetCPUAllocator();
  auto type = c10::scalarTypeToTypeMeta(c10::ScalarType(dtype));
  TORCH_CHECK(at::detail::computeStorageNbytes(array(sizes), array(strides), type.itemsize()) <= bytes);
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(nullptr, c10::kCPU), allocator,
                       /*resizable=*/true);
  auto tensor = own(at::detail::make_tensor<c10::TensorImpl>(c10::Storage(storage), c10::DispatchKey::CPU, type));
  tensor->unsafeGetTensorImpl()->set_sizes_and_strides(array(sizes), array(strides));
  storage.set_data_ptr_noswap({data, data, allocator->raw_deleter(), c10::kCPU});
  return tensor;
}

// The tensor owns `lender` from here on, also when this throws.
inline std::unique_ptr<RawTensor> borrow(uint8_t* data, Sizes sizes, int8_t dtype, size_t lender,
                                         rust::Fn<void(size_t)> give_back) {
  std::shared_ptr<void> loan(nullptr, [=](void*) { give_back(lender); });
  return own(at::from_blob(data, array(sizes), [loan](void*) {}, c10::ScalarType(dtype)));
}

inline std::unique_ptr<RawTensor> wrapped_number(const IValue& number) {
  return own(at::native::wrapped_scalar_tensor(number.toScalar()));
}
inline int64_t storage_offset(const RawTensor& tensor) { return tensor.storage_offset(); }

inline std::unique_ptr<RawTensor> share(const RawTensor& tensor) { return own(tensor); }
inline std::unique_ptr<RawTensor> alias(const RawTensor& tensor) { return own(tensor.variable_data()); }
inline void set_data(const RawTensor& tensor, const RawTensor& data) { tensor.set_data(data); }

inline Sizes sizes(const RawTensor& tensor) { return {tensor.sizes().data(), tensor.sizes().size()}; }
inline Sizes strides(const RawTensor& tensor) { return {tensor.strides().data(), tensor.strides().size()}; }
inline int8_t dtype(const RawTensor& tensor) { return int8_t(tensor.scalar_type()); }
inline int8_t tensor_device(const RawTensor& tensor) { return device_index(tensor.device()); }
inline uint8_t* data(const RawTensor& tensor) { return static_cast<uint8_t*>(tensor.data_ptr()); }
inline size_t tensor_references(const RawTensor& tensor) { return tensor.use_count(); }
inline size_t tensor_identity(const RawTensor& tensor) {
  return reinterpret_cast<size_t>(tensor.unsafeGetTensorImpl());
}

inline bool is_strided(const RawTensor& tensor) {
  return tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_quantized() && !tensor.is_meta();
}
// Whether the memory holds the values themselves, with no operation left pending on them.
inline bool is_resolved(const RawTensor& tensor) {
  return !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor();
}
inline bool is_row_major(const RawTensor& tensor) { return tensor.is_contiguous() && is_resolved(tensor); }
inline bool is_compressed_sparse(const RawTensor& tensor) {
  return tensor.layout() == c10::kSparseCsr || tensor.layout() == c10::kSparseBsr;
}

inline bool has_storage(const RawTensor& tensor) { return tensor.has_storage(); }
inline size_t storage_bytes(const RawTensor& tensor) { return tensor.storage().nbytes(); }
inline const uint8_t* storage_data(const RawTensor& tensor) {
  return static_cast<const uint8_t*>(tensor.storage().data());
}
inline size_t storage_references(const RawTensor& tensor) { return tensor.storage().use_count(); }
inline size_t storage_identity(const RawTensor& tensor) {
  return reinterpret_cast<size_t>(tensor.storage().unsafeGetStorageImpl());
}
inline bool storage_is_ours(const RawTensor& tensor) {
  return tensor.storage().data_ptr().get_deleter() == c10::GetCPUAllocator()->raw_deleter();
}
inline bool storage_is_from_gpu_cache(const RawTensor& tensor) {
  return tensor.is_cuda() && tensor.storage().data_ptr().get_deleter() == c10::GetAllocator(c10::kCUDA)->raw_deleter();
}
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
inline std::unique_ptr<WeakStorage> watch_storage(const RawTensor& tensor) {
  return own(tensor.storage().getWeakStorageImpl());
}
inline bool is_freed(const WeakStorage& storage) { return storage.expired(); }

inline void forbid_resizing(const RawTensor& tensor) {
  if (tensor.storage().resizable()) tensor.storage().unsafeGetStorageImpl()->set_resizable(false);
}

}  // namespace torchscope
