// A *family* makes valid calls of an operator and of its backward operators. Its arguments go by their names in the
// schemas, so one set serves them all.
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

}  // namespace foveal::fuzz
