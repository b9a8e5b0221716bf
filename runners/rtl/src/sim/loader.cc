#include "loader.h"

#include <dlfcn.h>

#include <stdexcept>

namespace leak {

// The library stays loaded for as long as the process lives, so that it outlives its models.
std::unique_ptr<Model> load(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* make = library ? dlsym(library, "leak_model") : nullptr;
  if (!make) throw std::runtime_error(dlerror());
  return std::unique_ptr<Model>(reinterpret_cast<Model* (*)()>(make)());
}

}  // namespace leak
