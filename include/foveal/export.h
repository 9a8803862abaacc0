#pragma once

#define FOVEAL_API __attribute__((visibility("default")))
