#include "family.h"

namespace foveal::fuzz {
namespace {

const Family nms("nms", suppression_arguments);
const Family batched_nms("batched_nms", suppression_arguments);

}  // namespace
}  // namespace foveal::fuzz
