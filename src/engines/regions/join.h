// Writes the boxes of several tensors into one table of RoIs, in one launch.
#pragma once

#include "core/backend.h"
#include "core/view.h"

namespace foveal {

struct JoinJob {
  /// As many as fit a GPU kernel's arguments.
  static constexpr int kMostLists = 64;
  /// A coordinate that is outside any map, and that float16 can hold.
  static constexpr double kOutsideMap = -6e4;

  struct List {
    const void* data;
    int64_t end;  // the row of `rois` after its last
    int64_t strides[2];
  };

  /// `Stored` is the lists' type, and T that of `rois`.
  template <typename Stored, typename T>
  FOVEAL_PORTABLE void write_row(int64_t row) const {
    int index = 0;
    while (row >= lists[index].end) ++index;
    const List& list = lists[index];
    const Stored* from =
        static_cast<const Stored*>(list.data) + (row - (index > 0 ? lists[index - 1].end : 0)) * list.strides[0];
    const bool has_images = first_image < 0;
    const auto coordinate = [&](int64_t column) {
      return T(from[(has_images ? column : column - 1) * list.strides[1]]);
    };
    bool is_lost = false;
    for (int64_t column = 1; moves_lost_boxes && column < rois.size[1]; ++column)
      is_lost |= !std::isfinite(coordinate(column));
    T* to = rois.as<T>() + row * rois.size[1];
    to[0] = has_images ? coordinate(0) : T(first_image + index);
    for (int64_t column = 1; column < rois.size[1]; ++column)
      to[column] = is_lost ? T(kOutsideMap) : coordinate(column);
  }

  /// Calls `body.template operator()<Stored, T>()`.
  template <typename Body>
  void with_types(const Body& body) const {
    dispatch_compute_type(element, [&]<typename T>(T) {
      dispatch_storage_type<T>(element, [&]<typename Stored>(Stored) { body.template operator()<Stored, T>(); });
    });
  }

  Element element;        // of all lists
  int64_t first_image;    // that of the first list, or -1 if the lists have a column of images already
  bool moves_lost_boxes;  // whether a box that is not finite moves to kOutsideMap
  View rois;              // result: (K, 1 + width), contiguous, in the compute type
  List lists[kMostLists] = {};
};

}  // namespace foveal
