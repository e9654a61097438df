// Shared libraries.
#pragma once

#include <kreg/plugin.h>

#include <filesystem>

namespace kreg::core {

using PluginEntry = decltype(kreg_plugin_entry);

// Maps the library for the life of the process, and finds its entry point.
PluginEntry& load_library(const std::filesystem::path& path);

// Where the core library lies; empty if that cannot be told.
std::filesystem::path core_folder();

}  // namespace kreg::core
