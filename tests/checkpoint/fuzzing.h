// What the fuzzers of model files have in common.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/stored_tensor.h"
#include "engine/model/model_config.h"

namespace sluice::fuzz {

std::string FixtureBytes(const std::string& relative);

// The same folder for the whole run.
const std::filesystem::path& ModelFolder();

// Replaces a file in ModelFolder, or removes it if there are no `bytes`. Returns its path.
std::filesystem::path PutFile(const std::string& name, std::string_view bytes);

// Whether it is OK. An error must say which file is at fault.
bool Accepted(const absl::Status& status);

// Checks that the `stored` tensors lie in their file. Then opens each of the checkpoint's tensors
// in the small shapes among them, and reads it in two ways. Returns how many opened.
int ReadTensors(const Checkpoint& checkpoint, const StoredTensors& stored);

// Checks what the decoder takes for granted.
void CheckConfig(const ModelConfig& config);

}  // namespace sluice::fuzz
