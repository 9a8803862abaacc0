#include "core/element.h"

#include "support.h"

namespace foveal::testing {
namespace {

TEST(Element, IntegerStoresRoundAndSaturate) {
  EXPECT_EQ(stored_as<uint8_t>(2.5F), 2);
  EXPECT_EQ(stored_as<uint8_t>(2.51F), 3);
  EXPECT_EQ(stored_as<uint8_t>(300.0F), 255);
  EXPECT_EQ(stored_as<uint8_t>(-1.0F), 0);
  EXPECT_EQ(stored_as<int32_t>(0x1p31F), INT32_MAX);
  EXPECT_EQ(stored_as<int64_t>(-1e30), INT64_MIN);
  EXPECT_EQ(stored_as<int32_t>(NAN), 0);
}

TEST(Element, AnUnexpectedTypeIsNeverReadAsAnother) {
  EXPECT_TRUE(is_refused([] { dispatch_compute_type(Element::kInt32, [](auto) {}); }, "not compiled"));
  EXPECT_TRUE(is_refused([] { dispatch_storage_type<float>(Element::kDouble, [](auto) {}); }, "not compiled"));
  EXPECT_TRUE(is_refused([] { dispatch_index_type(Element::kFloat, [](auto) {}); }, "not compiled"));
}

}  // namespace
}  // namespace foveal::testing
