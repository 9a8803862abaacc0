// A *family* makes valid calls of an operator and of its backward operators, from a fuzz.cpp in its tests' folder. Its
// arguments go by their names in the schemas, so one set serves them all.
#pragma once

#include <map>
#include <string>

#include "draw.h"

namespace foveal::fuzz {

using Arguments = std::map<std::string, c10::IValue>;

/// It serves the operators whose names start with `prefix`, and with no longer one.
struct Family {
  using Make = Arguments (*)(Draw& draw);

  Family(const char* prefix, Make make) { all().emplace(prefix, make); }

  static std::map<std::string, Make>& all() {
    static std::map<std::string, Make> families;
    return families;
  }
};

/// For the operators on boxes, which read `levels` maps.
Arguments region_arguments(Draw& draw, bool is_position_sensitive, int64_t levels);
/// Gives their boxes more columns.
void append_columns(Draw& draw, Arguments& arguments, int64_t count, double largest);

/// For the operators that read an input at points: all but the points. Those have `sizes`, which start with the batch.
Arguments sampling_arguments(Draw& draw, Sizes& sizes);
/// Adds the points, and perhaps their directions.
void add_points(Draw& draw, Arguments& arguments, const char* name, const at::Tensor& points);

/// A number for each axis of a convolution.
struct Window {
  Sizes extent, size, stride, padding, dilation, positions;
};

Window draw_window(Draw& draw, int64_t rank);
/// For a deformable convolution of this rank. Its strides, paddings and dilations are lists.
Arguments convolution_arguments(Draw& draw, int64_t rank);

struct Format {
  at::Tensor boxes(Draw& draw, Sizes sizes) const;

  const char* name;
  int64_t width;
  const char* mode = "iou";
};

Format draw_format(Draw& draw);
/// For the operators that suppress one list of boxes.
Arguments suppression_arguments(Draw& draw);

}  // namespace foveal::fuzz
