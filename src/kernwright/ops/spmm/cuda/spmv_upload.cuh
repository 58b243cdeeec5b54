// Host helpers for building an SpMV format and uploading it.
#pragma once

#include <limits>
#include <utility>

#include "spmm_host.cuh"

namespace {

struct ColumnRange {
  kw_index least = std::numeric_limits<kw_index>::max(), most = -1;

  bool is_empty() const { return most < 0; }
  void cover(kw_index first, kw_index last) {
    least = std::min(least, first);
    most = std::max(most, last);
  }
};

// Calls work(i) for each i below `count`, on as many threads as A has parts.
template <typename Work>
void for_each_index(const HostCsr& a, size_t count, Work work) {
  for_each_part(a.parts(), [&](int part) {
    for (size_t i = count * part / a.parts(); i < count * (part + 1) / a.parts(); ++i) work(i);
  });
}

// Arrays that share one allocation, so that they lie on few pages.
class ArrayLayout {
 public:
  template <typename T>
  struct Array {
    size_t first_word;

    T* in(int4* words) const { return reinterpret_cast<T*>(words + first_word); }
    const T* in(const int4* words) const { return reinterpret_cast<const T*>(words + first_word); }
  };

  template <typename T>
  Array<T> reserve(size_t count) {
    const size_t bytes = ceil_div(count * sizeof(T), kAlignment) * kAlignment;
    return {std::exchange(words_, words_ + bytes / kWordBytes)};
  }

  size_t words() const { return words_; }

 private:
  static constexpr size_t kAlignment = 256;

  size_t words_ = 0;
};

// Such arrays, filled on the host and uploaded as one.
class UploadBuffer : public ArrayLayout {
 public:
  // After the last `reserve`. The arrays hold garbage.
  void allocate() { host_ = make_buffer<int4>(words()); }
  void send(kw_context* ctx) { device_ = upload(ctx, host_.get(), words()); }

  template <typename T>
  T* on_host(Array<T> array) const {
    return array.in(host_.get());
  }

  template <typename T>
  const T* on_device(Array<T> array) const {
    return array.in(device_);
  }

 private:
  Buffer<int4> host_;
  const int4* device_ = nullptr;
};

}  // namespace
