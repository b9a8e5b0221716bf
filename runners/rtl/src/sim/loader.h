// Loads a compiled design, for the bridge in model.rs.
#pragma once

#include <memory>
#include <string>

#include "model.h"

namespace leak {

std::unique_ptr<Model> load(const std::string& path);

}  // namespace leak
